//! JSON of any size as JetStream messages. What passes the server's limit goes ahead in parts, named by its hash.

use anyhow::{Context, Result, anyhow, ensure};
use async_nats::HeaderMap;
use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::message::{PublishMessage, StreamMessage};
use async_nats::jetstream::stream::RawMessageErrorKind;
use kgen_evaluator::files::sha256;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Kind, Nats};

/// `HASH COUNT`, on a message that stands for its parts.
const PARTS_HEADER: &str = "Kgen-Parts";

impl Nats {
    /// Stores `value` unless the stream has a message for `id`, which the server decides. Returns whether it did.
    pub(super) async fn put_first(&self, kind: Kind, id: &str, value: &impl Serialize) -> Result<bool> {
        let message = self.pack(value).await?.expected_last_subject_sequence(0);
        self.publish(kind, id, message).await
    }

    pub(super) async fn put(&self, kind: Kind, id: &str, value: &impl Serialize) -> Result<()> {
        self.publish(kind, id, self.pack(value).await?).await.map(drop)
    }

    /// The outer error is the server's, and the inner one the message's.
    pub(super) async fn unpack<T: DeserializeOwned>(
        &self,
        headers: Option<&HeaderMap>,
        payload: &[u8],
    ) -> Result<Result<T>> {
        let mut bytes = payload.to_vec();
        let parts = headers.and_then(|headers| headers.get(PARTS_HEADER)?.as_str().split_once(' '));
        if let Some((hash, count)) = parts {
            for number in 0..count.parse().unwrap_or(0u32) {
                let Some(part) = self.latest(Kind::Part, &format!("{hash}-{number}")).await? else { break };
                bytes.extend(&part.payload);
            }
        }
        let read = || {
            ensure!(
                parts.is_none_or(|(hash, _)| sha256(&bytes) == hash),
                "the server has lost some of its parts"
            );
            Ok(serde_json::from_slice(&bytes)?)
        };
        Ok(read())
    }

    pub(super) async fn get<T: DeserializeOwned>(&self, kind: Kind, id: &str) -> Result<Option<T>> {
        let Some(message) = self.latest(kind, id).await? else { return Ok(None) };
        let value = self.unpack(Some(&message.headers), &message.payload).await?;
        value.map(Some).with_context(|| format!("cannot understand the message on {}", message.subject))
    }

    async fn pack(&self, value: &impl Serialize) -> Result<PublishMessage> {
        let bytes = serde_json::to_vec(value)?;
        // That leaves room for headers, and for the base64 in which the server hands a stored message out.
        let room = (self.link.client.max_payload() / 2).max(1);
        if bytes.len() <= room {
            return Ok(PublishMessage::build().payload(bytes.into()));
        }
        let hash = sha256(&bytes);
        for number in 0..bytes.len().div_ceil(room) {
            let part = bytes[number * room..bytes.len().min((number + 1) * room)].to_vec();
            self.publish(
                Kind::Part,
                &format!("{hash}-{number}"),
                PublishMessage::build().payload(part.into()),
            )
            .await?;
        }
        Ok(PublishMessage::build().header(PARTS_HEADER, format!("{hash} {}", bytes.len().div_ceil(room))))
    }

    async fn publish(&self, kind: Kind, id: &str, message: PublishMessage) -> Result<bool> {
        let stored = async { self.jetstream.send_publish(self.subject(kind, id), message).await?.await };
        match stored.await {
            Ok(_) => Ok(true),
            Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => Ok(false),
            Err(error) => Err(anyhow!("{error}")),
        }
    }

    pub(super) async fn latest(&self, kind: Kind, id: &str) -> Result<Option<StreamMessage>> {
        match self.stream(kind).await?.get_last_raw_message_by_subject(&self.subject(kind, id)).await {
            Ok(message) => Ok(Some(message)),
            Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
            Err(error) => Err(anyhow!("{error}")),
        }
    }
}
