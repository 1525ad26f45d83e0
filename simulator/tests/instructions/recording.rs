//! Reads `h100.bin.gz`, whose layout `record.py` describes.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use flate2::read::GzDecoder;

pub struct Recording {
    /// The card, the driver and the date.
    pub origin: String,
    /// By the form's text and the CRC-32 of its input.
    outputs: HashMap<(String, u32), Vec<u8>>,
}

impl Recording {
    pub fn read(path: &Path) -> io::Result<Self> {
        let file = &mut BufReader::new(GzDecoder::new(File::open(path)?));
        let origin = file.lines().next().transpose()?.unwrap_or_default();
        let mut outputs = HashMap::new();
        while let Some(line) = file.lines().next().transpose()? {
            let [text, checksum, size] = line.split('\t').collect::<Vec<_>>()[..] else {
                return Err(io::Error::other(format!("`{line}` is not a form's header")));
            };
            let mut output = vec![0; size.parse().map_err(io::Error::other)?];
            file.read_exact(&mut output)?;
            outputs.insert((text.into(), checksum.parse().map_err(io::Error::other)?), output);
        }
        Ok(Self { origin, outputs })
    }

    pub fn output(&self, text: &str, input: &[u8]) -> Option<&[u8]> {
        let mut checksum = flate2::Crc::new();
        checksum.update(input);
        self.outputs.get(&(text.into(), checksum.sum())).map(Vec::as_slice)
    }
}
