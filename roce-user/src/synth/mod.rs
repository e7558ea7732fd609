//! Generated traffic, for `demo`, the tests and the benchmark.

mod fabric;
mod frame;
mod scenario;
mod switches;

use std::io::{self, Write};

pub use fabric::{Fabric, Namespace};
pub use frame::{Body, CNP_TOS, Frame, ROCE_TOS, checksum, icrc};
pub use roce_linux::injector::Injector;
pub use scenario::{Scenario, Sent};

/// Writes Ethernet frames, each with its time in nanoseconds, as a pcap file.
pub fn write_pcap(
    mut out: impl Write,
    snap_len: usize,
    frames: impl IntoIterator<Item = (u64, Vec<u8>)>,
) -> io::Result<()> {
    const NANOSECOND_MAGIC: u32 = 0xa1b2_3c4d;
    const VERSION: u32 = 4 << 16 | 2;
    out.write_all(
        &[NANOSECOND_MAGIC, VERSION, 0, 0, snap_len as u32, 1].map(u32::to_le_bytes).concat(),
    )?;
    for (time, frame) in frames {
        let kept = frame.len().min(snap_len);
        let header = [
            (time / 1_000_000_000) as u32,
            (time % 1_000_000_000) as u32,
            kept as u32,
            frame.len() as u32,
        ];
        out.write_all(header.map(u32::to_le_bytes).as_flattened())?;
        out.write_all(&frame[..kept])?;
    }
    out.flush()
}
