//! Which Linux a node runs.

use std::fmt;

/// A kernel's series. It is only a floor: vendors bring features back to older ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Linux(pub u32, pub u32);

impl Linux {
    /// From the like of "5.15.0-185-generic" or "6.13-rc1".
    pub fn of_release(release: &str) -> Option<Self> {
        let mut numbers = release.split(|letter: char| !letter.is_ascii_digit());
        Some(Self(numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
    }
}

impl fmt::Display for Linux {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Linux {}.{}", self.0, self.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_compare_as_numbers() {
        let releases = ["5.14.0-570.el9_6.x86_64", "6.8.0-45-generic", "6.13-rc1", "7.3.8+deb13"];
        let series = releases.map(|release| Linux::of_release(release).unwrap());
        assert_eq!(series, [Linux(5, 14), Linux(6, 8), Linux(6, 13), Linux(7, 3)]);
        assert!(series.is_sorted());
        assert_eq!(Linux::of_release("unknown"), None);
    }
}
