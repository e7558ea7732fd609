//! Limits on the lists and names in a stored snapshot.
//!
//! Two bytes of JSON can stand for a port, and every finding repeats its names, so the file's size
//! does not limit memory. A limit on the process would, but it ends the whole command, whereas
//! `check fleet` and `why` must name such a snapshot and go on with the others.

use std::fmt;
use std::marker::PhantomData;

use anyhow::{Result, ensure};
use serde::de::{Deserialize, Deserializer, Error, SeqAccess, Visitor};

use super::{Port, Snapshot};

const MAX_PORTS: usize = 4096;
/// Of one port.
pub const MAX_LINKS: usize = 64;
pub const MAX_CLASS_RULES: usize = 1024;
const MAX_SETTINGS: usize = 1 << 16;
const MAX_NAME_BYTES: usize = 256;
const MAX_SENTENCE_BYTES: usize = 4096;

/// Reads a list, and fails as soon as it is longer than `LIMIT`.
pub fn at_most<'de, const LIMIT: usize, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    deserializer.deserialize_seq(List { limit: LIMIT, admit: |_: &T| Ok(()), item: PhantomData })
}

/// Reads the ports, and fails as soon as they have too many settings between them.
pub fn ports<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Port>, D::Error> {
    let mut total = 0;
    let admit = |port: &Port| {
        total += settings(port);
        ensure!(
            total <= MAX_SETTINGS,
            "it has more than the limit of {MAX_SETTINGS} settings to judge: leave devices out \
             with --exclude"
        );
        Ok(())
    };
    deserializer.deserialize_seq(List { limit: MAX_PORTS, admit, item: PhantomData })
}

struct List<T, F> {
    limit: usize,
    /// May refuse an item, and with it the list.
    admit: F,
    item: PhantomData<T>,
}

impl<'de, T: Deserialize<'de>, F: FnMut(&T) -> Result<()>> Visitor<'de> for List<T, F> {
    type Value = Vec<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a sequence")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Vec<T>, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element()? {
            if items.len() == self.limit {
                let why = format!("a list is longer than its limit of {}", self.limit);
                return Err(A::Error::custom(why));
            }
            (self.admit)(&item).map_err(A::Error::custom)?;
            items.push(item);
        }
        Ok(items)
    }
}

/// Refuses a snapshot whose findings would be too long.
pub fn require_short_names(snapshot: &Snapshot) -> Result<()> {
    let kernel = &snapshot.kernel;
    let host_names = snapshot.host.iter().chain(&kernel.release);
    require_short(host_names.chain(snapshot.ports.iter().flat_map(names)), MAX_NAME_BYTES)?;
    let boot_files = snapshot.tcp.at_boot.iter().flatten().map(|(_, (_, file))| file);
    require_short(boot_files.chain(&kernel.refusal), MAX_SENTENCE_BYTES)
}

/// An upper bound on what `check host` says about a port. It judges each VLAN on each link.
fn settings(port: &Port) -> usize {
    const OF_PORT: usize = 7;
    const OF_LINK: usize = 12;
    let vlans = port.vlans.as_ref().map_or(0, Vec::len);
    let tables = port.links.iter().filter_map(|link| link.dcb.as_ref());
    let advertised: usize = tables.map(|dcb| dcb.peer_applications.len()).sum();
    let rules = port.forced_class.as_ref().map_or(0, |class| class.rules.len());
    OF_PORT + rules + port.links.len() * (OF_LINK + vlans) + advertised
}

/// The texts of a port that findings repeat.
fn names(port: &Port) -> Vec<&String> {
    let mut names = vec![&port.device];
    let optional = [&port.state, &port.rate, &port.firmware, &port.pf, &port.netdev];
    let inventory = [&port.model, &port.board_id, &port.driver, &port.driver_version];
    names.extend(optional.into_iter().chain(inventory).flatten());
    for link in &port.links {
        names.push(&link.name);
        names.extend(link.cnp_files.iter().flatten());
        names.extend(link.neighbour.iter().flat_map(|peer| [&peer.switch, &peer.port]));
    }
    names.extend(port.gpu_path.iter().flat_map(|path| path.redirecting.iter().flatten()));
    names.extend(port.vlans.iter().flatten().map(|vlan| &vlan.name));
    names.extend(port.forced_class.iter().flat_map(|class| &class.rules));
    names
}

fn require_short<'a>(texts: impl Iterator<Item = &'a String>, limit: usize) -> Result<()> {
    for text in texts {
        ensure!(
            text.len() <= limit,
            "it has a name longer than the limit of {limit} bytes: shorten {:?}...",
            &text[..text.floor_char_boundary(40)]
        );
    }
    Ok(())
}
