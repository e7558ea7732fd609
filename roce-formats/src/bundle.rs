//! One archive of a node's evidence: a tar.gz whose members `why` can read one by one.

use std::io::{self, Cursor, Read, Write};
use std::time::UNIX_EPOCH;

use anyhow::{Result, bail, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};

use crate::stored::MAX_SNAPSHOT_BYTES;
use crate::{archive, input};

const FORMAT: u32 = 1;
/// The mode of a bundle and its members. They hold what takes root to learn.
pub const PRIVATE: u32 = 0o600;
pub const MANIFEST: &str = "bundle.json";
/// The later of its two snapshots.
pub const SNAPSHOT: &str = "snapshot.json";

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename = "bundle")]
pub struct Manifest {
    version: u32,
    host: Option<String>,
    /// What could not be packed, and why.
    lacks: Vec<String>,
    queue_pairs: Vec<serde_json::Value>,
}

impl Manifest {
    pub fn new(
        host: Option<String>,
        lacks: Vec<String>,
        queue_pairs: Vec<serde_json::Value>,
    ) -> Self {
        Self { version: FORMAT, host, lacks, queue_pairs }
    }
}

/// POSIX, pax: the `magic` field of a ustar header.
pub fn is_archive(head: &[u8]) -> bool {
    head.get(257..).is_some_and(|magic| magic.starts_with(b"ustar"))
}

pub fn is_bundle(file: std::fs::File) -> bool {
    let mut head = [0; 512];
    let is_read =
        input::decompress(file).and_then(|mut content| content.read_exact(&mut head)).is_ok();
    is_read && is_archive(&head) && head.starts_with(MANIFEST.as_bytes())
}

/// It fails for that of a later format.
pub fn is_manifest(text: &str) -> Result<bool> {
    #[derive(Deserialize)]
    struct Head {
        version: u32,
    }
    if !text.starts_with(r#"{"type":"bundle""#) {
        return Ok(false);
    }
    let Head { version } = serde_json::from_str(text)?;
    ensure!(
        version <= FORMAT,
        "it has bundle format {version}, and this rocemark knows {FORMAT}: upgrade it"
    );
    Ok(true)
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

/// The content of `file`; or if that is a bundle, of its snapshot.
pub fn snapshot_or_all(file: std::fs::File) -> Result<Box<dyn Read>> {
    let mut content = input::decompress(file)?;
    let mut head = Vec::new();
    content.by_ref().take(512).read_to_end(&mut head)?;
    let is_bundle = is_archive(&head);
    let content = Cursor::new(head).chain(content);
    if !is_bundle {
        return Ok(Box::new(content));
    }
    let mut snapshot = None;
    let walked = archive::each_file(content, |path, member| {
        if snapshot.is_none() && path.ends_with(SNAPSHOT) {
            let mut bytes = Vec::new();
            member?.take(MAX_SNAPSHOT_BYTES as u64 + 1).read_to_end(&mut bytes)?;
            snapshot = Some(bytes);
        }
        Ok(())
    });
    if let Some(bytes) = snapshot {
        return Ok(Box::new(Cursor::new(bytes)));
    }
    walked?;
    bail!("the archive has no {SNAPSHOT}: make one with `rocemark bundle`")
}
