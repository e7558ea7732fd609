//! The values of settings, and the text in which they are shown and kept in the journal.

use std::fmt;

use roce_linux::ethtool::PauseSettings;
use roce_model::ets;
use roce_model::flows::Ets;
use roce_model::policy::{Tos, priority_list};

use super::Setting;

/// What a [`Setting`] is, or should be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SettingValue {
    /// A file's content, as the kernel prints it.
    Text(String),
    /// The ToS byte that a port forces. It is written "-1" if there is none.
    ForcedClass(Option<Tos>),
    /// One bit for each priority. It is written "3,4" or "none".
    Priorities(u8),
    /// It is written as those of "autoneg,rx,tx" that are on. `None` is "off", which leaves
    /// autonegotiation as it is.
    LinkPause(Option<PauseSettings>),
    /// What each traffic class gets. It is written "50,50,strict" and so on.
    Shares {
        /// See [`Ets::bandwidth`].
        bandwidth: [u8; 8],
        /// See [`Ets::algorithms`].
        algorithms: [u8; 8],
    },
    /// The traffic class of each priority. It is written "0,0,0,1,0,0,0,2".
    TrafficClasses([u8; 8]),
}

impl SettingValue {
    /// The shares in `ets`. A class that is not scheduled by weight has none, whatever it says.
    pub fn shares_of(ets: &Ets) -> Self {
        let Ets { mut bandwidth, mut algorithms, .. } = *ets;
        for (share, algorithm) in bandwidth.iter_mut().zip(&mut algorithms) {
            match *algorithm {
                Ets::STRICT | Ets::VENDOR => *share = 0,
                _ => *algorithm = Ets::SHARED,
            }
        }
        Self::Shares { bandwidth, algorithms }
    }

    pub(super) fn pause_of(pause: PauseSettings) -> Self {
        Self::LinkPause((pause.rx || pause.tx).then_some(pause))
    }

    /// Reads the text of a value. `None` unless `setting` can have it.
    pub fn parse(setting: &Setting, text: &str) -> Option<Self> {
        let has = |word| text.split(',').any(|found| found == word);
        let value = match setting {
            Setting::File { .. } | Setting::CmDefault { .. } => Self::Text(text.into()),
            Setting::ForcedClass { .. } => Self::ForcedClass(text.parse().ok().map(Tos)),
            Setting::Pfc { .. } | Setting::DscpPriority { .. } => {
                Self::Priorities(bitmap(text.split(',').filter_map(|word| word.parse().ok())))
            }
            Setting::LinkPause { .. } => Self::pause_of(PauseSettings {
                autoneg: has("autoneg"),
                rx: has("rx"),
                tx: has("tx"),
            }),
            Setting::Shares { .. } => Self::shares_of(&ets::with_shares(Ets::default(), text)?),
            Setting::TrafficClasses { .. } => {
                Self::TrafficClasses(ets::with_classes(Ets::default(), text)?.classes)
            }
        };
        // Whatever was not understood is missing when the value is written again.
        (value.to_string() == text).then_some(value)
    }
}

impl fmt::Display for SettingValue {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Text(ref text) => out.write_str(text),
            Self::ForcedClass(None) => out.write_str("-1"),
            Self::ForcedClass(Some(tos)) => tos.fmt(out),
            Self::Priorities(bitmap) => out.write_str(&priority_list(bitmap)),
            Self::LinkPause(None) => out.write_str("off"),
            Self::LinkPause(Some(PauseSettings { autoneg, rx, tx })) => {
                let flags = [autoneg.then_some("autoneg"), rx.then_some("rx"), tx.then_some("tx")];
                out.write_str(&Vec::from_iter(flags.into_iter().flatten()).join(","))
            }
            Self::Shares { bandwidth, algorithms } => {
                out.write_str(&ets::shares(&Ets { bandwidth, algorithms, ..Ets::default() }))
            }
            Self::TrafficClasses(classes) => out.write_str(&ets::classes(&classes)),
        }
    }
}

pub(super) fn bitmap(priorities: impl IntoIterator<Item = u8>) -> u8 {
    priorities.into_iter().fold(0, |bitmap, priority| bitmap | 1 << (priority & 7))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_journals_text_is_read_and_its_near_misses_are_not() {
        let netdev = String::new;
        let cases = [
            (Setting::ForcedClass { path: String::new() }, ["-1", "106"], ["256", ""]),
            (Setting::Pfc { netdev: netdev() }, ["none", "3,4"], ["8", "three"]),
            (Setting::LinkPause { netdev: netdev() }, ["off", "autoneg,rx,tx"], ["on", "rx,"]),
            (
                Setting::Shares { netdev: netdev() },
                ["50,50,strict,0,0,0,0,vendor", "100,0,0,0,0,0,0,0"],
                ["50,50", "50,50,fair,0,0,0,0,0"],
            ),
            (
                Setting::TrafficClasses { netdev: netdev() },
                ["0,0,0,1,0,0,0,2", "0,1,2,3,4,5,6,7"],
                ["0,0,0,1", "none"],
            ),
        ];
        for (setting, valid, invalid) in cases {
            let again = |text| SettingValue::parse(&setting, text).map(|value| value.to_string());
            assert_eq!(valid.map(again), valid.map(|text| Some(text.into())));
            assert_eq!(invalid.map(again), [None, None], "{invalid:?}");
        }
    }
}
