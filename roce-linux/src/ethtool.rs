//! The ethtool ioctl. Drivers' own statistics have no netlink form.
#![expect(unsafe_code, reason = "an ioctl takes a pointer")]

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;

use roce_model::host::Fec;

const GET_SETTINGS: u32 = 0x01;
const GET_DRIVER_INFO: u32 = 0x03;
const GET_PAUSE: u32 = 0x12;
const SET_PAUSE: u32 = 0x13;
const GET_STRINGS: u32 = 0x1b;
const GET_STATISTICS: u32 = 0x1d;
const GET_SET_INFO: u32 = 0x37;
const GET_FEC: u32 = 0x50;
const STATISTICS_SET: u32 = 1;
const NAME_WORDS: usize = 8;
/// The kernel writes as many statistics as the driver has at that moment, whatever room there is,
/// and their number changes with the channels. Untouched pages of the buffer cost nothing.
const SPARE_STATISTICS: usize = 1 << 16;

/// `words` starts with a command and has room for all of its answer.
fn call(netdev: &str, words: &mut [u32]) -> io::Result<()> {
    let socket = UnixDatagram::unbound()?;
    let mut name = [0; libc::IFNAMSIZ];
    name.iter_mut()
        .zip(netdev.bytes().take(libc::IFNAMSIZ - 1))
        .for_each(|(to, byte)| *to = byte as libc::c_char);
    let mut request = libc::ifreq {
        ifr_name: name,
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: words.as_mut_ptr().cast() },
    };
    // SAFETY: the request and the buffer outlive the call, and the buffer fits the command.
    match unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// The bus address that the interface's driver gives.
pub fn bus_address(netdev: &str) -> io::Result<String> {
    // `struct ethtool_drvinfo` has 196 bytes, and `bus_info` is its fourth name of 32.
    let mut words = [0; 49];
    words[0] = GET_DRIVER_INFO;
    call(netdev, &mut words)?;
    let field = &words[1 + 3 * NAME_WORDS..][..NAME_WORDS];
    let bytes = field.iter().flat_map(|word| word.to_ne_bytes());
    Ok(bytes.take_while(|byte| *byte != 0).map(char::from).collect())
}

/// The link's speed, if it is up and its driver tells.
pub fn bits_per_second(netdev: &str) -> Option<u64> {
    // `struct ethtool_cmd` has 44 bytes, with `speed` at 12 and `speed_hi` at 28.
    let mut words = [0; 11];
    words[0] = GET_SETTINGS;
    call(netdev, &mut words).ok()?;
    let half = |word: u32| {
        let [first, second, ..] = word.to_ne_bytes();
        u32::from(u16::from_ne_bytes([first, second]))
    };
    let megabits = half(words[7]) << 16 | half(words[3]);
    (1..u32::MAX).contains(&megabits).then(|| u64::from(megabits) * 1_000_000)
}

/// The mode that is in use, whatever was asked for.
pub fn fec(netdev: &str) -> Fec {
    // `struct ethtool_fecparam`, whose second word is `active_fec`.
    let mut words = [GET_FEC, 0, 0, 0];
    call(netdev, &mut words).map_or(Fec::Unknown, |()| fec_of(words[1]))
}

/// Linux 6.12, uapi/linux/ethtool.h, `enum ethtool_fec_config_bits`. "None" is bnxt_en's word for a
/// PHY that cannot tell, and "auto" mlx5's for a link that is down.
fn fec_of(active: u32) -> Fec {
    let modes =
        [(3, Fec::ReedSolomon), (5, Fec::LowLatencyReedSolomon), (4, Fec::BaseR), (2, Fec::Off)];
    modes.into_iter().find(|(bit, _)| active >> bit & 1 != 0).map_or(Fec::Unknown, |(_, mode)| mode)
}

/// An interface's settings for link-level pause frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PauseSettings {
    pub autoneg: bool,
    pub rx: bool,
    pub tx: bool,
}

pub fn pause_settings(netdev: &str) -> io::Result<PauseSettings> {
    let mut words = [GET_PAUSE, 0, 0, 0];
    call(netdev, &mut words)?;
    let [_, autoneg, rx, tx] = words.map(|word| word != 0);
    Ok(PauseSettings { autoneg, rx, tx })
}

pub fn set_pause(netdev: &str, PauseSettings { autoneg, rx, tx }: PauseSettings) -> io::Result<()> {
    call(netdev, &mut [SET_PAUSE, autoneg.into(), rx.into(), tx.into()])
}

pub fn link_pause(netdev: &str) -> io::Result<bool> {
    pause_settings(netdev).map(|pause| pause.rx || pause.tx)
}

/// The statistics whose names `keep` accepts.
pub fn statistics(netdev: &str, keep: impl Fn(&str) -> bool) -> io::Result<Vec<(String, u64)>> {
    let mut info = [GET_SET_INFO, 0, 1 << STATISTICS_SET, 0, 0];
    call(netdev, &mut info)?;
    let room = info[4] as usize + SPARE_STATISTICS;
    let mut names = vec![0; 3 + room * NAME_WORDS];
    names[..3].copy_from_slice(&[GET_STRINGS, STATISTICS_SET, info[4]]);
    call(netdev, &mut names)?;
    let mut values = vec![0; 2 + room * 2];
    values[..2].copy_from_slice(&[GET_STATISTICS, info[4]]);
    call(netdev, &mut values)?;
    if names[2] != values[1] {
        return Err(io::Error::other("the statistics changed while they were read"));
    }
    let pairs = names[3..]
        .as_chunks::<NAME_WORDS>()
        .0
        .iter()
        .zip(values[2..].as_chunks::<2>().0)
        .take(values[1] as usize);
    let named = pairs.filter_map(|(name, [low, high])| {
        let bytes = name.map(u32::to_ne_bytes);
        let name =
            str::from_utf8(bytes.as_flattened().split(|&byte| byte == 0).next()?).ok()?.trim();
        keep(name).then(|| (name.to_owned(), u64::from(*high) << 32 | u64::from(*low)))
    });
    Ok(named.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_bit_of_fec_has_its_mode() {
        let names = [0, 1, 2, 4, 8, 16, 32].map(|active| fec_of(active).name());
        assert_eq!(names, [None, None, None, Some("Off"), Some("RS"), Some("BaseR"), Some("LLRS")]);
    }

    #[test]
    fn a_missing_device_is_an_error() {
        assert!(statistics("no-such-dev", |_| true).is_err());
    }
}
