//! OpenShift MachineConfig and MachineConfigPool manifests.

use std::path::Path;

use anyhow::{Result, bail};
use base64::Engine;
use serde_json::Value;

use crate::text;

const MAX_BYTES: usize = 4 << 20;
const MAX_EMBEDDED_BYTES: u64 = 4 << 20;

/// One YAML document, or why it is none.
pub struct Document {
    /// The file and line where it starts.
    pub place: String,
    pub content: Result<Value, String>,
}

pub fn load(path: &Path) -> Result<Vec<Document>> {
    parse(&text::read(path, MAX_BYTES)?, &text::printable_path(path))
}

/// Documents are parsed one by one, so that a broken one does not hide the rest.
pub fn parse(text: &str, name: &str) -> Result<Vec<Document>> {
    let mut parts = vec![(1, String::new())];
    for (at, line) in text.lines().enumerate() {
        match parts.last_mut() {
            Some((_, part)) if line.split('#').next().map(str::trim_end) != Some("---") => {
                part.extend([line, "\n"]);
            }
            _ => parts.push((at + 2, String::new())),
        }
    }
    let mut documents = Vec::new();
    for (line, part) in parts {
        let place = format!("{name}:{line}");
        match serde_saphyr::from_str::<Value>(&part) {
            Ok(Value::Null) => {}
            Ok(value) => match value["items"].as_array() {
                Some(items) => documents.extend(
                    items
                        .iter()
                        .map(|item| Document { place: place.clone(), content: Ok(item.clone()) }),
                ),
                None => documents.push(Document { place, content: Ok(value) }),
            },
            Err(error) => {
                let place = format!(
                    "{name}:{}",
                    line + error.location().map_or(0, |at| at.line().saturating_sub(1) as usize)
                );
                let why: String = error
                    .without_snippet()
                    .to_string()
                    .lines()
                    .next()
                    .unwrap_or_default()
                    .chars()
                    .take(200)
                    .collect();
                if error.budget_breach().is_some() || why.contains("limit") {
                    bail!("{place} is nested too deeply or repeats too much for a manifest: {why}");
                }
                documents.push(Document { place, content: Err(why) });
            }
        }
    }
    Ok(documents)
}

/// Why a file's source cannot be decoded.
#[derive(Debug, PartialEq, Eq)]
pub enum BadSource {
    /// Not a data URL, so its content is out of sight.
    Remote,
    Illegal(char),
    NoComma,
    Base64,
}

/// The content of a data URL, as strictly as Ignition reads it.
pub fn decode_source(url: &str) -> Result<String, BadSource> {
    let (header, data) = url
        .strip_prefix("data:")
        .ok_or(BadSource::Remote)?
        .split_once(',')
        .ok_or(BadSource::NoComma)?;
    let bytes = if header.ends_with(";base64") {
        base64::engine::general_purpose::STANDARD.decode(data).map_err(|_| BadSource::Base64)?
    } else {
        let is_escape = |at: usize| {
            data.as_bytes()
                .get(at + 1..at + 3)
                .is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit))
        };
        let is_illegal = |&(at, c): &(usize, char)| {
            !c.is_ascii_graphic() || "<>#\"{}|\\^[]`".contains(c) || (c == '%' && !is_escape(at))
        };
        if let Some((_, illegal)) = data.char_indices().find(is_illegal) {
            return Err(BadSource::Illegal(illegal));
        }
        percent_encoding::percent_decode_str(data).collect()
    };
    let mut plain = Vec::new();
    let unpacked = text::decompress(&bytes[..]).and_then(|input| {
        std::io::Read::read_to_end(&mut std::io::Read::take(input, MAX_EMBEDDED_BYTES), &mut plain)
    });
    Ok(text::decode(if unpacked.is_ok() { &plain } else { &bytes }))
}

/// The text in a data URL that Ignition would refuse: its faults are still worth telling.
pub fn salvage_source(url: &str) -> String {
    let data = url.split_once(',').map_or(url, |(_, data)| data);
    percent_encoding::percent_decode_str(data).decode_utf8_lossy().into()
}
