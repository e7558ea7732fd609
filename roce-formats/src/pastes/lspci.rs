//! The NICs' links and the bridges' ACS, from `lspci -vv` or what grep left of it (pciutils 3.14,
//! lspci.c, ls-caps.c and ls-ecaps.c).

use std::collections::HashMap;
use std::fmt;

use anyhow::{Result, ensure};
use roce_model::host::pasted::{Bridge, Card, Downgrade};
use roce_model::host::{GpuPath, Pcie, Port};

use super::sections::Section;
use super::too_many;

const MAX_FUNCTIONS: usize = 4096;
/// Of bridges above one function. It ends a loop of them.
const MOST_LEVELS: usize = 16;
/// Other NICs, such as those for management, are often in a narrow slot on purpose.
const RDMA_NICS: [&str; 6] = ["Mellanox", "NetXtreme-E", "BCM575", "BCM576", "Pensando", "E810"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Address {
    pub domain: u32,
    pub bus: u8,
    pub slot: u8,
    pub function: u8,
}

impl Address {
    /// From "0000:3b:00.1" or "3b:00.1".
    pub fn parse(text: &str) -> Option<Self> {
        let (start, function) = text.rsplit_once('.')?;
        let mut parts = start.rsplitn(3, ':');
        let mut byte = || u8::from_str_radix(parts.next().filter(|it| it.len() == 2)?, 16).ok();
        let (slot, bus) = (byte()?, byte()?);
        let domain = u32::from_str_radix(parts.next().unwrap_or("0"), 16).ok()?;
        Some(Self { domain, bus, slot, function: function.parse().ok().filter(|it| *it < 8)? })
    }

    /// From a name that udev has made of it, such as "enp59s0f1np1" or "roceP2p1s0".
    pub fn in_name(name: &str) -> Option<Self> {
        let mut rest = ["en", "roce", "ib"].iter().find_map(|start| name.strip_prefix(start))?;
        let mut number = |letter: char| {
            let after = rest.strip_prefix(letter)?;
            rest = after.trim_start_matches(|c: char| c.is_ascii_digit());
            after[..after.len() - rest.len()].parse::<u32>().ok()
        };
        let domain = number('P').unwrap_or(0);
        let (bus, slot) = (number('p')?.try_into().ok()?, number('s')?.try_into().ok()?);
        let function = number('f').unwrap_or(0).try_into().ok()?;
        // A VF is named after its PF.
        (!rest.contains('v')).then_some(Self { domain, bus, slot, function })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { domain, bus, slot, function } = self;
        write!(out, "{domain:04x}:{bus:02x}:{slot:02x}.{function}")
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Kind {
    Nic,
    Gpu,
    RootPort,
    Bridge,
    Other,
    /// Its first line was left out.
    #[default]
    Unknown,
}

impl Kind {
    fn of(description: &str) -> Self {
        let (class, name) = description.split_once(": ").unwrap_or_default();
        let is = |classes: &[&str]| classes.iter().any(|start| class.starts_with(start));
        let has = |names: &[&str]| names.iter().any(|part| name.contains(part));
        if is(&["PCI bridge"]) {
            if has(&["Root Port"]) { Self::RootPort } else { Self::Bridge }
        } else if is(&["Ethernet", "Infiniband"]) && has(&RDMA_NICS) && !has(&["Virtual"]) {
            Self::Nic
        } else if is(&["3D", "VGA", "Display", "Processing acc"]) && has(&["NVIDIA", "AMD"]) {
            Self::Gpu
        } else {
            Self::Other
        }
    }
}

#[derive(Default)]
struct Function {
    address: Option<Address>,
    kind: Kind,
    /// A bridge's bus below it.
    secondary: Option<u8>,
    /// The speed in GT/s and the lanes: what it can do, and what it does.
    capable: Option<(f32, u8)>,
    link: Option<(f32, u8)>,
    has_lost_lanes: bool,
    is_downgraded: bool,
    has_acs: bool,
    redirects: Option<bool>,
}

/// The NICs, and the bridges that cannot be placed between those and the GPUs.
pub fn read(section: &Section) -> Result<(Vec<Card>, Vec<Bridge>)> {
    let functions = functions(section)?;
    let below: HashMap<(u32, u8), &Function> =
        functions.iter().filter_map(|it| Some(((it.address?.domain, it.secondary?), it))).collect();
    let parent =
        |child: &&Function| below.get(&(child.address?.domain, child.address?.bus)).copied();
    let branch = |function: &Function| {
        let above = std::iter::successors(parent(&function), parent).take(MOST_LEVELS);
        let mut bridges: Vec<String> = above.filter_map(Function::name).collect();
        bridges.reverse();
        bridges
    };
    let of_kind = |kind| functions.iter().filter(move |function| function.kind == kind);
    let gpus: Vec<Vec<String>> = of_kind(Kind::Gpu).map(branch).collect();
    let controls: HashMap<String, Option<bool>> =
        below.values().filter_map(|bridge| Some((bridge.name()?, bridge.acs()))).collect();
    let card = |function: &Function| {
        let gpu_path =
            GpuPath::between(&branch(function), &gpus, |bridge| *controls.get(bridge)?);
        let device = function.name().unwrap_or("a PCIe device".into());
        let port = Port { device, pcie: function.pcie(), gpu_path, ..Port::default() };
        Card { port, is_nic: function.kind == Kind::Nic, downgrade: function.downgrade() }
    };
    // An idle GPU lowers its speed, so only lanes tell of a device that may be one.
    let unknown = of_kind(Kind::Unknown).filter(|it| it.has_lost_lanes || it.address.is_some());
    let mut cards: Vec<Card> = of_kind(Kind::Nic).chain(unknown).map(card).collect();
    cards.retain(|card| card.is_nic || card.shows_its_link());

    let has_tree = of_kind(Kind::Nic).any(|nic| parent(&nic).is_some());
    if has_tree && (!gpus.is_empty() || !section.is_abridged()) {
        return Ok((cards, Vec::new()));
    }
    let bridge = |it: &Function| Some(Bridge { address: it.name(), redirects: it.redirects? });
    Ok((cards, of_kind(Kind::Bridge).chain(of_kind(Kind::Unknown)).filter_map(bridge).collect()))
}

fn functions(section: &Section) -> Result<Vec<Function>> {
    let command = &section.prompt.command;
    let kind = if command.contains("15b3:") { Kind::Nic } else { Kind::Unknown };
    let address = command.split_whitespace().find_map(Address::parse);
    let mut open = Function { address, kind, ..Function::default() };
    let mut all = Vec::new();
    for line in section.text.lines() {
        let (key, rest) = line.split_once(char::is_whitespace).unwrap_or_default();
        // With their first lines filtered out, a line that comes again starts the next function.
        let is_again = match key {
            "ACSCtl:" => open.redirects.is_some(),
            "LnkCap:" => open.capable.is_some(),
            "LnkSta:" => open.link.is_some(),
            _ => false,
        };
        if is_again {
            all.push(std::mem::replace(&mut open, Function { kind, ..Function::default() }));
        }
        match key {
            "ACSCtl:" if rest.contains("CmpltRedir") => {
                open.redirects = Some(rest.contains("ReqRedir+") || rest.contains("CmpltRedir+"));
            }
            "LnkCap:" => open.capable = link(rest),
            "LnkSta:" => {
                open.link = link(rest);
                open.has_lost_lanes = rest.ends_with("(downgraded)");
                open.is_downgraded = rest.contains("(downgraded)");
            }
            "Bus:" => {
                let bus = rest.split_once("secondary=").and_then(|(_, bus)| bus.get(..2));
                open.secondary = bus.and_then(|bus| u8::from_str_radix(bus, 16).ok());
            }
            "Capabilities:" if rest.contains("Root Port") => open.kind = Kind::RootPort,
            "Capabilities:" => open.has_acs |= rest.contains("Access Control Services"),
            _ => {
                if let address @ Some(_) = Address::parse(key) {
                    let next = Function { address, kind: Kind::of(rest), ..Function::default() };
                    let before = std::mem::replace(&mut open, next);
                    // What the command has asked for comes only now.
                    if !all.is_empty() || before.address != address || before.link.is_some() {
                        all.push(before);
                    }
                }
            }
        }
        ensure!(all.len() <= MAX_FUNCTIONS, too_many(MAX_FUNCTIONS, "PCI functions"));
    }
    all.push(open);
    // The command alone shows nothing.
    all.retain(|it| it.kind != Kind::Nic || it.link.is_some() || it.address.is_some());
    Ok(all)
}

/// From "Speed 16GT/s (downgraded), Width x8".
fn link(text: &str) -> Option<(f32, u8)> {
    let speed: f32 = text.split_once("Speed ")?.1.split_once("GT/s")?.0.parse().ok()?;
    let lanes = text.split_once("Width x")?.1.split([',', ' ']).next()?.parse().ok()?;
    (speed.is_normal() && lanes > 0).then_some((speed, lanes))
}

impl Function {
    fn name(&self) -> Option<String> {
        self.address.map(|address| address.to_string())
    }

    /// Only root, and only with -vv, is shown the link and ACS.
    fn acs(&self) -> Option<bool> {
        self.redirects.or((self.capable.is_some() && !self.has_acs).then_some(false))
    }

    fn downgrade(&self) -> Option<Downgrade> {
        let (speed, lanes) = self.link?;
        let matters = self.has_lost_lanes || self.is_downgraded && self.kind == Kind::Nic;
        let downgrade = Downgrade { lanes, speed, has_lost_lanes: self.has_lost_lanes };
        (matters && self.capable.is_none()).then_some(downgrade)
    }

    fn pcie(&self) -> Option<Pcie> {
        let ((highest_speed, most_lanes), (speed, lanes)) = self.capable.zip(self.link)?;
        let bus = self.address.map(|address| (address.domain, address.bus));
        Some(Pcie { lanes, most_lanes, speed, highest_speed, bus, control: None })
    }
}
