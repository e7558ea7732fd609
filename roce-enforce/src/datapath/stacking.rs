//! Decides which of two stacked interfaces, such as a VLAN and its port, judges and counts a packet
//! that crosses both.
//!
//! Both keep their hooks, and a flag in the settings makes one of them pass such packets on. So the
//! choice can change in one step, when new settings are published.

use roce_common::verdict::RuleMask;
use roce_linux::netlink::link::LinkInfo;
use roce_model::policy::Compiled;
use serde::{Deserialize, Serialize};

use super::DatapathSettings;
use super::settings::AttachedInterface;

/// How an interface's packets are told from the others on an interface that they cross.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UpperTag {
    /// There are no others, as on a bond's member.
    All,
    Vlan(u16),
    Mac([u8; 6]),
    /// They cannot be told apart, as with an ipvlan.
    None,
}

impl UpperTag {
    /// The same one interface further down, where the first one's packets have the sign `lower`.
    fn through(self, lower: Self) -> Self {
        match (self, lower) {
            (Self::Mac(_), _) | (_, Self::All) => self,
            _ => Self::None,
        }
    }
}

/// What lies beneath an interface whose packets all cross others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stacking {
    sign: UpperTag,
    /// By index, each with what lies beneath it.
    lowers: Vec<(u32, Option<Stacking>)>,
}

impl Stacking {
    /// A bridge has none: what it exchanges with one port crosses no other.
    pub fn of(link: &LinkInfo, links: &[LinkInfo]) -> Option<Self> {
        let sign = match link.kind.as_deref()? {
            "bond" | "team" => UpperTag::All,
            "vlan" => link.vlan.filter(|&id| id != 0).map_or(UpperTag::None, UpperTag::Vlan),
            "macvlan" | "macvtap" => link.mac.map_or(UpperTag::None, UpperTag::Mac),
            "ipvlan" | "ipvtap" => UpperTag::None,
            _ => return None,
        };
        let is_lower = |other: &&LinkInfo| match sign {
            UpperTag::All => other.master == Some(link.index),
            _ => link.lower == Some(other.index) && other.index != link.index,
        };
        let lowers =
            links.iter().filter(is_lower).map(|lower| (lower.index, Self::of(lower, links)));
        Some(Self { sign, lowers: lowers.collect() })
    }

    fn holds(&self, index: u32) -> bool {
        self.lowers.iter().any(|(lower, beneath)| {
            *lower == index || beneath.as_ref().is_some_and(|beneath| beneath.holds(index))
        })
    }

    /// The lowest of our interfaces that all of its packets cross.
    fn carriers<'a>(&self, settings: &'a DatapathSettings) -> Option<Deferral<'a>> {
        let mut all = Deferral { to: Vec::new(), sign: self.sign };
        for (index, beneath) in &self.lowers {
            match beneath.as_ref().and_then(|beneath| beneath.carriers(settings)) {
                Some(Deferral { to, sign }) => {
                    all.to.extend(to);
                    all.sign = all.sign.through(sign);
                }
                None => all.to.push(settings.interface(*index)?),
            }
        }
        (!all.to.is_empty()).then_some(all)
    }
}

/// Where an interface's packets are judged and counted in its place.
pub struct Deferral<'a> {
    pub to: Vec<&'a AttachedInterface>,
    pub sign: UpperTag,
}

impl DatapathSettings {
    /// `None` if `interface` judges and counts its packets itself.
    pub(super) fn deferral(
        &self,
        interface: &AttachedInterface,
        rules: &Compiled<'_>,
    ) -> Option<Deferral<'_>> {
        let downwards = |upper: &AttachedInterface| upper.stacking.as_ref()?.carriers(self);
        let deferral = downwards(interface).or_else(|| {
            // Only its bond sees the packets of the members that we are not on.
            let is_its_bond = |stacking: &Stacking| {
                stacking.sign == UpperTag::All && stacking.holds(interface.index)
            };
            let mut bonds = self
                .interfaces
                .iter()
                .filter(|bond| bond.stacking.as_ref().is_some_and(is_its_bond));
            let bond = bonds.find(|bond| downwards(bond).is_none())?;
            Some(Deferral { to: vec![bond], sign: UpperTag::None })
        })?;
        // A rule that names it must go on matching, even if packets then count twice.
        let own = rules.rules_on(Some(&interface.name));
        let has_them = |other: &&AttachedInterface| {
            let its = rules.rules_on(Some(&other.name));
            union(its, own) == its
        };
        (deferral.sign != UpperTag::None || deferral.to.iter().all(has_them)).then_some(deferral)
    }

    /// Whether a change to the interface with this index can change who defers.
    pub(super) fn is_stacked(&self, index: u32) -> bool {
        self.interfaces.iter().any(|interface| {
            let stacking = interface.stacking.as_ref();
            stacking.is_some_and(|stacking| interface.index == index || stacking.holds(index))
        })
    }
}

pub fn union(first: RuleMask, second: RuleMask) -> RuleMask {
    std::array::from_fn(|word| first[word] | second[word])
}
