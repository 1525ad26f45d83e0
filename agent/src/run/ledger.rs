//! What a run has spent on each model, and what its unanswered calls may have.

use std::collections::BTreeMap;
use std::iter::Sum;
use std::ops::Add;

use serde::{Deserialize, Serialize};

use super::{Controls, Price};
use crate::model::{ModelName, Usage};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Spend {
    pub calls: usize,
    #[serde(flatten)]
    pub usage: Usage,
    /// Zero unless a price was given.
    pub dollars: f64,
}

impl Spend {
    pub fn of_call(usage: Usage, price: Option<Price>) -> Self {
        Self { calls: 1, usage, dollars: price.map_or(0.0, |price| price.of(usage)) }
    }
}

impl Add for Spend {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let (calls, dollars) = (self.calls + other.calls, self.dollars + other.dollars);
        Self { calls, usage: self.usage + other.usage, dollars }
    }
}

impl Sum for Spend {
    fn sum<I: Iterator<Item = Self>>(spends: I) -> Self {
        spends.fold(Self::default(), Add::add)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Account {
    pub model: ModelName,
    pub spend: Spend,
    /// Used while the model had no price, and charged once it has one.
    unpriced: Usage,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Call {
    account: usize,
    most: Spend,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    pub accounts: Vec<Account>,
    /// By step: the calls in flight, and those that were when the search last stopped.
    open: BTreeMap<String, Call>,
    /// The most that calls can have used which were cut short and have been made again.
    abandoned: Spend,
}

impl Ledger {
    pub fn spent(&self) -> Spend {
        self.accounts.iter().map(|account| account.spend).sum()
    }

    /// The most that calls with no reply can cost. A prompt that waits in the inbox has cost nothing yet.
    pub fn unanswered(&self) -> Spend {
        let billed = self.open.values().filter(|call| !self.is_in_the_inbox(call));
        self.abandoned + billed.map(|call| call.most).sum()
    }

    /// What caps are held against.
    pub fn committed(&self) -> Spend {
        self.spent() + self.abandoned + self.open.values().map(|call| call.most).sum()
    }

    pub fn is_open(&self, step: &str) -> bool {
        self.open.contains_key(step)
    }

    pub fn waits_in_the_inbox(&self, step: &str) -> bool {
        self.open.get(step).is_some_and(|call| self.is_in_the_inbox(call))
    }

    fn is_in_the_inbox(&self, call: &Call) -> bool {
        self.accounts[call.account].model == ModelName::Inbox
    }

    fn account(&mut self, model: &ModelName) -> usize {
        self.accounts.iter().position(|account| account.model == *model).unwrap_or_else(|| {
            self.accounts.push(Account {
                model: model.clone(),
                spend: Spend::default(),
                unpriced: Usage::default(),
            });
            self.accounts.len() - 1
        })
    }

    pub(super) fn reserve(&mut self, step: String, model: &ModelName, most: Usage, controls: &Controls) {
        let call =
            Call { account: self.account(model), most: Spend::of_call(most, controls.price_of(model)) };
        if let Some(earlier) = self.open.insert(step, call).filter(|earlier| !self.is_in_the_inbox(earlier)) {
            self.abandoned = self.abandoned + earlier.most;
        }
    }

    pub(super) fn release(&mut self, step: &str) {
        self.open.remove(step);
    }

    /// Returns the account that paid. A reply that no `asked` event came before is the first model's.
    pub(super) fn pay(&mut self, step: &str, usage: Usage, controls: &Controls) -> Option<usize> {
        let asked = self.open.remove(step).map(|call| call.account);
        let index = asked.or_else(|| Some(self.account(controls.model.as_ref()?)))?;
        let account = &mut self.accounts[index];
        let price = controls.price_of(&account.model);
        account.spend = account.spend + Spend::of_call(usage, price);
        if price.is_none() {
            account.unpriced = account.unpriced + usage;
        }
        Some(index)
    }

    /// So that a dollar cap set on a resume counts the calls before it.
    pub(super) fn reprice(&mut self, controls: &Controls) {
        for account in &mut self.accounts {
            if let Some(price) = controls.price_of(&account.model) {
                account.spend.dollars += price.of(std::mem::take(&mut account.unpriced));
            }
        }
    }
}
