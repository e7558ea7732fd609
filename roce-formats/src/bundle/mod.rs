//! One archive of a node's evidence: a tar.gz whose members can also be read one by one.

mod queue_pairs;

use std::io::{self, Read, Write};
use std::path::Path;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, bail, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use roce_model::Span;
use roce_model::host::{PortFilter, QueuePair, Snapshot};
use roce_model::policy::matches_any;
use serde::{Deserialize, Serialize};

pub use self::queue_pairs::StoredQueuePair;
use crate::inputs::{self, HistoryFile, Input};
use crate::snapshots::MAX_SNAPSHOT_BYTES;
use crate::{archive, input};

const SEVERAL: &str = "it holds several bundles: give one of them, or all to `rocemark why`";
const FORMAT: u32 = 1;
/// The mode of a bundle and its members. They hold what takes root to learn.
pub const PRIVATE: u32 = 0o600;
pub const MANIFEST: &str = "bundle.json";
/// The later of its two snapshots.
pub const SNAPSHOT: &str = "snapshot.json";
pub const SNAPSHOT_BEFORE: &str = "snapshot-before.json";
/// In a manifest's list of what the bundle lacks.
pub const NO_QUEUE_PAIRS: &str = "queue pairs: they cannot be listed";
pub const HISTORY: &str = "history.db";

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename = "bundle")]
pub struct Manifest<Record = StoredQueuePair> {
    version: u32,
    pub host: Option<String>,
    /// What could not be packed, and why.
    pub lacks: Vec<String>,
    /// As `qp` records.
    queue_pairs: Vec<Record>,
}

impl<Record> Manifest<Record> {
    pub fn new(host: Option<String>, lacks: Vec<String>, queue_pairs: Vec<Record>) -> Self {
        Self { version: FORMAT, host, lacks, queue_pairs }
    }
}

impl Manifest {
    /// It fails for that of a later format.
    pub fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            version: u32,
        }
        let Head { version } = serde_json::from_str(text)?;
        ensure!(
            version <= FORMAT,
            "it has bundle format {version}, and this rocemark knows {FORMAT}: upgrade it"
        );
        Ok(serde_json::from_str(text)?)
    }

    /// When the queue pairs were listed, if there are any.
    pub fn time(&self) -> Option<f64> {
        self.queue_pairs.first()?.time
    }

    /// Those that are not on an excluded device, and are known to have been there `within` a time.
    pub fn queue_pairs(&self, ports: &PortFilter, within: Option<Span>) -> Vec<QueuePair> {
        let is_wanted = |qp: &&StoredQueuePair| {
            let known = qp.time.map(|end| Span { start: qp.connected.unwrap_or(end), end });
            !matches_any(&ports.exclude, &qp.device)
                && within.zip(known).is_none_or(|(within, known)| within.overlaps(known))
        };
        self.queue_pairs.iter().filter(is_wanted).map(StoredQueuePair::restore).collect()
    }
}

pub(crate) fn is_manifest(text: &str) -> bool {
    text.starts_with(r#"{"type":"bundle""#)
}

pub fn is_bundle(path: &Path) -> bool {
    let Ok(Input::Archive(mut archive)) = inputs::open(path, 0) else { return false };
    let mut first_name = [0; MANIFEST.len()];
    archive.read_exact(&mut first_name).is_ok() && first_name == MANIFEST.as_bytes()
}

pub fn write(out: impl Write, members: &[(&str, Vec<u8>)]) -> io::Result<()> {
    let mut archive = tar::Builder::new(GzEncoder::new(out, Compression::default()));
    for (name, content) in members {
        let mut header = tar::Header::new_ustar();
        header.set_size(content.len() as u64);
        header.set_mode(PRIVATE);
        header.set_mtime(UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs()));
        archive.append_data(&mut header, name, &content[..])?;
    }
    archive.into_inner()?.finish()?.flush()
}

/// What a bundle says of the moment at which it was made.
pub struct BundleContents {
    /// One or two, the earlier first.
    pub snapshots: Vec<Snapshot>,
    manifest: Option<String>,
}

impl BundleContents {
    /// `name` is the bundle's.
    pub fn read(name: &str, archive: impl Read) -> Result<Self> {
        let members = [SNAPSHOT_BEFORE, SNAPSHOT, MANIFEST];
        let mut texts = [None, None, None];
        let mut has_several = false;
        let walked = archive::each_file(archive, |path, content| {
            if let Some(at) = members.iter().position(|member| path.ends_with(member)) {
                has_several |= texts[at].is_some();
                let limit =
                    if members[at] == MANIFEST { inputs::MAX_BYTES } else { MAX_SNAPSHOT_BYTES };
                texts[at] = Some(input::read_from(content?, path, limit)?);
            }
            Ok(())
        });
        ensure!(!has_several, "{name}: {SEVERAL}");
        let [before, after, manifest] = texts;
        // The members that follow, such as the history, may be damaged without harm.
        if after.is_none() {
            walked.with_context(|| format!("cannot read {name}"))?;
            bail!("{name}: the archive has no {SNAPSHOT}: make one with `rocemark bundle`");
        }
        let snapshots = before.iter().chain(&after).map(|text| Snapshot::parse(text, name));
        Ok(Self { snapshots: snapshots.collect::<Result<_>>()?, manifest })
    }

    pub fn manifest(&self) -> Result<Manifest> {
        let text = self.manifest.as_deref();
        Manifest::parse(text.with_context(|| format!("the archive has no {MANIFEST}"))?)
    }
}

pub(crate) fn history(archive: impl Read) -> Result<HistoryFile> {
    let mut history = None;
    archive::each_file(archive, |path, content| {
        if path.ends_with(HISTORY) {
            ensure!(history.is_none(), SEVERAL);
            history = Some(HistoryFile::unpack(content?)?);
        }
        Ok(())
    })?;
    history.context("it holds no history: give it as FILE, for the moment at which it was made")
}
