//! Kubernetes manifests and bare scripts, and the files inside a MachineConfig.

use std::collections::HashSet;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Error, Result, bail, ensure};
use base64::Engine;
use regex::Regex;
use roce_formats::input;
use roce_model::text;
use serde_json::{Value, json};

use crate::script;
use crate::script::saved;

const MAX_BYTES: usize = 4 << 20;
/// Of a file inside a manifest, after decompression.
pub const MAX_EMBEDDED_BYTES: usize = 4 << 20;
/// Of a document of any other kind, only the kind and the name are kept.
const KINDS: [&str; 5] =
    ["MachineConfig", "MachineConfigPool", "DaemonSet", "ConfigMap", "NicConfigurationTemplate"];
/// Those that run jobs. They are kept too.
pub const WORKLOADS: [&str; 12] = [
    "Pod",
    "Job",
    "CronJob",
    "Deployment",
    "StatefulSet",
    "JobSet",
    "LeaderWorkerSet",
    "MPIJob",
    "PyTorchJob",
    "TFJob",
    "RayCluster",
    "RayJob",
];
const GZIP: [u8; 2] = [0x1f, 0x8b];

/// "$ ", "[core@bastion ~]$ " or "core@bastion:~$ ", and the fences of Markdown.
static PASTED: LazyLock<Regex> =
    LazyLock::new(|| expression(r"^(```|\$ |\[?[\w.-]+@[^$#]*[$#]( |$))"));
static KIND: LazyLock<Regex> = LazyLock::new(|| expression(r#"(?m)"kind"\s*:|^[\s-]*kind:"#));
/// What comes before the comma (vincent-petithory/dataurl 1.0, lex.go, which Ignition uses).
static HEADER: LazyLock<Regex> = LazyLock::new(|| {
    let token = r"[\w!#$%&'*+.^`{|}~-]+";
    let kinds = "text|image|audio|video|application|message|multipart|[xX]-[\\w.+-]*";
    expression(&format!(r#"^(({kinds})/{token})?(;{token}=({token}|"[^"]*"))*(;base64)?$"#))
});

fn expression(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid expression")
}

/// One YAML document, or why it is none.
pub struct Document {
    /// The file and line where it starts.
    pub place: String,
    /// A bare script is a string.
    pub content: Result<Value, String>,
}

/// A file's name, and why it cannot be used.
pub type Unread = (String, Error);

/// The documents in `files`, and the files that cannot be used. Those that were `named` must hold
/// something, whereas a folder may have a README.
pub fn load(files: &[PathBuf], named: &HashSet<PathBuf>) -> (Vec<Document>, Vec<Unread>) {
    let mut set = DocumentSet::default();
    let mut unusable = Vec::new();
    for file in files {
        let name = text::printable_path(file);
        let before = set.documents.len();
        let read = set.read(file, &name).and_then(|()| {
            let is_something = |document: &Document| match &document.content {
                Ok(value) => value.is_string() || value["kind"].is_string(),
                Err(_) => true,
            };
            ensure!(
                !named.contains(file) || set.documents[before..].iter().any(is_something),
                "{name} has no Kubernetes object or script for RoCE: is it the right file?"
            );
            Ok(())
        });
        if let Err(error) = read {
            set.documents.truncate(before);
            unusable.push((name, error));
        }
    }
    (set.documents, unusable)
}

/// Whether `text` has Kubernetes objects, or is a script that sets a host up for RoCE.
pub fn is_manifest(text: &str) -> bool {
    KIND.is_match(text) && text.contains("apiVersion")
        || text.starts_with("#!") && script::sets_a_host(text)
}

/// The documents in one file.
pub fn read(file: &Path) -> Result<Vec<Document>> {
    let mut set = DocumentSet::default();
    set.read(file, &text::printable_path(file))?;
    Ok(set.documents)
}

/// The documents in one file's text. `name` stands for it in messages.
pub fn parse(text: &str, name: &str) -> Result<Vec<Document>> {
    let mut set = DocumentSet::default();
    set.add_file(text, name)?;
    Ok(set.documents)
}

#[derive(Default)]
struct DocumentSet {
    documents: Vec<Document>,
}

impl DocumentSet {
    fn read(&mut self, file: &Path, name: &str) -> Result<()> {
        let mut bytes = Vec::new();
        input::decompress(input::open(file)?)
            .and_then(|content| content.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {name}"))?;
        let text = input::read_from(&bytes[..], file, MAX_BYTES)?;
        ensure!(!text.contains('\0'), "{name} is no text: give YAML, JSON or a script");
        let verbatim = saved::verbatim(&bytes);
        if saved::flaw(&verbatim, name).is_some() {
            self.documents.push(Document { place: name.into(), content: Ok(verbatim.into()) });
            return Ok(());
        }
        self.add_file(&text, name)
    }

    /// Documents are parsed one by one, so that a broken one does not hide the rest.
    fn add_file(&mut self, text: &str, name: &str) -> Result<()> {
        let lines = || text.lines().map(|line| if PASTED.is_match(line) { "" } else { line });
        if text.starts_with("#!") || script::is_relevant(text) && !KIND.is_match(text) {
            // In a script, what was typed at a prompt counts.
            let script: String = text.lines().flat_map(|line| [typed(line), "\n"]).collect();
            let content = Ok(script.trim_start().into());
            self.documents.push(Document { place: name.into(), content });
            return Ok(());
        }
        let mut yaml = String::new();
        let mut first_line = 1;
        for (index, line) in lines().enumerate() {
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
            Err(error) => {
                self.documents.push(broken(&error, name, first_line)?);
                return Ok(());
            }
        };
        let objects = match value.get_mut("items").and_then(Value::as_array_mut) {
            Some(items) => std::mem::take(items),
            None => vec![value],
        };
        for mut object in objects.into_iter().filter(|object| !object.is_null()) {
            if !KINDS.iter().chain(&WORKLOADS).any(|kind| object["kind"] == *kind) {
                let short = |text: &Value| {
                    text.as_str().map(|text| text.chars().take(100).collect::<String>())
                };
                object = json!({"kind": short(&object["kind"]), "metadata": {"name": short(&object["metadata"]["name"])}});
            }
            self.documents
                .push(Document { place: format!("{name}:{first_line}"), content: Ok(object) });
        }
        Ok(())
    }
}

fn typed(line: &str) -> &str {
    match PASTED.find(line) {
        Some(fence) if fence.as_str() == "```" => "",
        Some(prompt) => &line[prompt.end()..],
        None => line,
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

/// Why a file's source cannot be decoded.
#[derive(Debug, PartialEq, Eq)]
pub enum BadSource {
    /// Not a data URL, so its content is out of sight.
    Remote,
    Illegal(char),
    NoComma,
    /// What comes before the comma is no media type.
    Header,
    /// It says that it is gzip, and is not.
    NotGzip,
    /// It is gzip, and does not say so.
    UndeclaredGzip,
    Base64,
    /// Its content is longer than [`MAX_EMBEDDED_BYTES`].
    TooLarge,
    /// It starts as gzip, but cannot be unpacked beyond this many bytes.
    Damaged(usize),
}

/// The content of a data URL, as strictly as Ignition reads it.
pub fn decode_source(url: &str, is_gzip: bool) -> Result<String, BadSource> {
    let (header, data) = url
        .strip_prefix("data:")
        .ok_or(BadSource::Remote)?
        .split_once(',')
        .ok_or(BadSource::NoComma)?;
    if !HEADER.is_match(header) {
        return Err(BadSource::Header);
    }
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
    // The operator obeys the field, and does not look (7ff337a, pkg/controller/common/helpers.go).
    match (is_gzip, bytes.starts_with(&GZIP)) {
        (false, false) => return Ok(saved::verbatim(&bytes)),
        (false, true) => return Err(BadSource::UndeclaredGzip),
        (true, false) => return Err(BadSource::NotGzip),
        (true, true) => {}
    }
    let input = flate2::read::MultiGzDecoder::new(&bytes[..]);
    let mut plain = Vec::new();
    if input.take(MAX_EMBEDDED_BYTES as u64 + 1).read_to_end(&mut plain).is_err() {
        return Err(BadSource::Damaged(plain.len()));
    }
    if plain.len() > MAX_EMBEDDED_BYTES {
        return Err(BadSource::TooLarge);
    }
    Ok(saved::verbatim(&plain))
}

/// The text in a data URL that Ignition would refuse: its faults are still worth telling.
pub fn salvage_source(url: &str) -> String {
    let data = url.split_once(',').map_or(url, |(_, data)| data);
    if url.contains(";base64,") {
        return saved::verbatim(
            &base64::engine::general_purpose::STANDARD.decode(data).unwrap_or_default(),
        );
    }
    percent_encoding::percent_decode_str(data).decode_utf8_lossy().into()
}
