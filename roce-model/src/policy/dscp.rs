//! DSCP and ToS arithmetic. The two are separate types because confusing them is the classic fault.

use std::fmt;
use std::str::FromStr;

use roce_common::packet::ecn;
use serde::{Deserialize, Serialize};

/// A code point: the upper six bits of the ToS byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "i64", into = "u8")]
pub struct Dscp(u8);

/// The whole byte: DSCP and ECN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Tos(pub u8);

impl Dscp {
    pub const AF31: Self = Self(26);
    pub const CS6: Self = Self(48);

    /// From the low six bits of `value`.
    pub const fn from_bits(value: u8) -> Self {
        Self(value & 0x3f)
    }

    pub fn value(self) -> u8 {
        self.0
    }

    pub fn name(self) -> Option<String> {
        match (self.0 >> 3, self.0 & 7) {
            (0, 1) => Some("LE".into()),
            (5, 4) => Some("VA".into()),
            (5, 6) => Some("EF".into()),
            (class, 0) => Some(format!("CS{class}")),
            (class @ 1..=4, drop @ (2 | 4 | 6)) => Some(format!("AF{class}{}", drop / 2)),
            _ => None,
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        if ["be", "df", "default"].iter().any(|alias| alias.eq_ignore_ascii_case(name)) {
            return Some(Self(0));
        }
        (0..64).map(Self).find(|dscp| dscp.name().is_some_and(|own| own.eq_ignore_ascii_case(name)))
    }

    /// The priority that NICs give it unless told otherwise.
    pub fn default_priority(self) -> u8 {
        self.0 >> 3
    }

    /// The priority that it usually has when it is RoCE's. SONiC's 3 and 4 keep their numbers.
    pub fn lossless_priority(self) -> u8 {
        if self.0 < 8 { self.0 } else { self.default_priority() }
    }

    pub fn with_ect(self) -> Tos {
        Tos(self.0 << 2 | ecn::ECT0)
    }

    /// What arrives when this number is given where a ToS byte is meant.
    pub fn mistaken_for_tos(self) -> Self {
        Tos(self.0).dscp()
    }
}

impl TryFrom<i64> for Dscp {
    type Error = String;

    fn try_from(value: i64) -> Result<Self, String> {
        match u8::try_from(value) {
            Ok(value @ 0..64) => Ok(Self(value)),
            Ok(tos) => {
                let dscp = Tos(tos).dscp();
                Err(format!(
                    "{tos} is not a DSCP (0 to 63): it is the ToS byte of DSCP {dscp}; write {dscp}"
                ))
            }
            Err(_) => Err(format!("{value} is not a DSCP: use 0 to 63, or a name such as AF31")),
        }
    }
}

impl From<Dscp> for u8 {
    fn from(dscp: Dscp) -> Self {
        dscp.0
    }
}

impl FromStr for Dscp {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match parse_integer(text) {
            Some(value) => value.try_into(),
            None => Self::from_name(text.trim()).ok_or_else(|| {
                format!("{text:?} is not a DSCP: use 0 to 63, or a name such as AF31, CS6 or EF")
            }),
        }
    }
}

impl fmt::Display for Dscp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Tos {
    pub fn dscp(self) -> Dscp {
        Dscp(self.0 >> 2)
    }

    pub fn ecn(self) -> u8 {
        self.0 & ecn::MASK
    }

    pub fn ecn_name(self) -> &'static str {
        ["Not-ECT", "ECT(1)", "ECT(0)", "CE"][usize::from(self.ecn())]
    }

    /// The socket priority that Linux derives by RFC 1349's old reading of the byte.
    pub fn legacy_priority(self) -> u8 {
        [0, 2, 6, 4][usize::from(self.0 >> 3 & 3)]
    }
}

impl fmt::Display for Tos {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Decimal, or hexadecimal after `0x`.
pub fn parse_integer(text: &str) -> Option<i64> {
    let text = text.trim();
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => i64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_the_iana_registry() {
        for (name, value) in [("af31", 26), ("AF43", 38), ("cs6", 48), ("EF", 46), ("0x1a", 26)] {
            assert_eq!(name.parse(), Ok(Dscp(value)));
        }
        assert_eq!((0..64).filter_map(|value| Dscp(value).name()).count(), 23);
    }

    #[test]
    fn a_tos_byte_is_refused_with_its_dscp() {
        assert!("106".parse::<Dscp>().unwrap_err().contains("ToS byte of DSCP 26"));
    }

    #[test]
    fn legacy_priorities_match_the_kernel_table() {
        assert_eq!(
            [26, 104, 106, 192, 0x10].map(|tos| Tos(tos).legacy_priority()),
            [4, 2, 2, 0, 6]
        );
    }
}
