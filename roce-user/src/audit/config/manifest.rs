//! OpenShift MachineConfig and MachineConfigPool manifests.

use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use base64::Engine;
use roce_model::allowance::Allowance;
use roce_model::text;
use serde_json::Value;

use crate::sys::input;

const MAX_BYTES: usize = 4 << 20;
/// Of a file inside a manifest, after decompression.
pub const MAX_EMBEDDED_BYTES: usize = 4 << 20;
/// Of the documents that are kept, of all files together.
const MAX_KEPT_BYTES: usize = 128 << 20;
/// About what a parsed value takes in memory, without its text.
const VALUE_BYTES: usize = 256;
/// Documents of any other kind are not kept.
const KINDS: [&str; 2] = ["MachineConfig", "MachineConfigPool"];

/// One YAML document, or why it is none.
pub struct Document {
    /// The file and line where it starts.
    pub place: String,
    pub content: Result<Value, String>,
}

/// The MachineConfigs, pools and broken documents in `files`.
pub fn load(files: &[PathBuf]) -> Result<Vec<Document>> {
    let mut set = DocumentSet::new();
    for file in files {
        set.add_file(&input::read(file, MAX_BYTES)?, &text::printable_path(file))?;
    }
    Ok(set.documents)
}

/// The same for one file's text. `name` stands for it in messages.
pub fn parse(text: &str, name: &str) -> Result<Vec<Document>> {
    let mut set = DocumentSet::new();
    set.add_file(text, name)?;
    Ok(set.documents)
}

struct DocumentSet {
    documents: Vec<Document>,
    allowance: Allowance,
}

impl DocumentSet {
    fn new() -> Self {
        let allowance =
            Allowance::new(MAX_KEPT_BYTES, "the manifests so far", "check fewer at a time");
        Self { documents: Vec::new(), allowance }
    }

    /// Documents are parsed one by one, so that a broken one does not hide the rest.
    fn add_file(&mut self, text: &str, name: &str) -> Result<()> {
        let mut yaml = String::new();
        let mut first_line = 1;
        for (index, line) in text.lines().enumerate() {
            if line.split('#').next().map(str::trim_end) == Some("---") {
                self.add_yaml(&yaml, name, first_line)?;
                yaml.clear();
                first_line = index + 2;
            } else {
                yaml.extend([line, "\n"]);
            }
        }
        self.add_yaml(&yaml, name, first_line)
    }

    fn add_yaml(&mut self, yaml: &str, name: &str, first_line: usize) -> Result<()> {
        let mut value: Value = match serde_saphyr::from_str_with_options(yaml, options(yaml)) {
            Ok(value) => value,
            Err(error) => return self.keep(broken(&error, name, first_line)?),
        };
        let objects = match value.get_mut("items").and_then(Value::as_array_mut) {
            Some(items) => std::mem::take(items),
            None => vec![value],
        };
        for object in objects {
            if KINDS.iter().any(|kind| object["kind"] == *kind) {
                self.keep(Document { place: format!("{name}:{first_line}"), content: Ok(object) })?;
            }
        }
        Ok(())
    }

    fn keep(&mut self, document: Document) -> Result<()> {
        let content = match &document.content {
            Ok(value) => weight(value),
            Err(why) => VALUE_BYTES + why.len(),
        };
        self.allowance
            .spend(document.place.len() + content)
            .with_context(|| document.place.clone())?;
        self.documents.push(document);
        Ok(())
    }
}

/// Aliases may make a document only so much larger than its text. A fixed limit would let a file
/// of many short documents reach it in each of them.
fn options(yaml: &str) -> serde_saphyr::Options {
    let most_values = (256 + 2 * yaml.len()).min(250_000);
    let most_text = (4096 + 256 * yaml.len()).min(16 << 20);
    serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_nodes: most_values,
            max_total_scalar_bytes: most_text,
            max_recorded_anchor_events: 2 * most_values,
            max_recorded_anchor_bytes: most_text,
        },
    }
}

/// The document that stands for a syntax error. One that is past a limit ends the check instead.
fn broken(error: &serde_saphyr::Error, name: &str, first_line: usize) -> Result<Document> {
    let lines_before = error.location().map_or(0, |at| at.line().saturating_sub(1) as usize);
    let place = format!("{name}:{}", first_line + lines_before);
    let message = error.without_snippet().to_string();
    let why: String = message.lines().next().unwrap_or_default().chars().take(200).collect();
    if error.budget_breach().is_some() || why.contains("limit") {
        bail!(
            "{place} is too large, nested too deeply or repeats too much for a manifest: {}",
            text::printable(&why)
        );
    }
    Ok(Document { place, content: Err(why) })
}

/// About how many bytes of memory `value` takes.
fn weight(value: &Value) -> usize {
    let inside = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(weight).sum(),
        Value::Object(members) => {
            members.iter().map(|(name, value)| VALUE_BYTES + name.len() + weight(value)).sum()
        }
        _ => 0,
    };
    VALUE_BYTES + inside
}

/// Why a file's source cannot be decoded.
#[derive(Debug, PartialEq, Eq)]
pub enum BadSource {
    /// Not a data URL, so its content is out of sight.
    Remote,
    Illegal(char),
    NoComma,
    Base64,
    /// Its content is longer than [`MAX_EMBEDDED_BYTES`].
    TooLarge,
    /// It starts as gzip or zstd, but cannot be unpacked beyond this many bytes.
    Damaged(usize),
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
    // A file that is packed in some other way is written to the node as it is.
    let Ok(input) = input::decompress(&bytes[..]) else { return Ok(input::decode(&bytes)) };
    let mut plain = Vec::new();
    if input.take(MAX_EMBEDDED_BYTES as u64 + 1).read_to_end(&mut plain).is_err() {
        return Err(BadSource::Damaged(plain.len()));
    }
    if plain.len() > MAX_EMBEDDED_BYTES {
        return Err(BadSource::TooLarge);
    }
    Ok(input::decode(&plain))
}

/// The text in a data URL that Ignition would refuse: its faults are still worth telling.
pub fn salvage_source(url: &str) -> String {
    let data = url.split_once(',').map_or(url, |(_, data)| data);
    percent_encoding::percent_decode_str(data).decode_utf8_lossy().into()
}
