//! The host's TCP connections to other hosts (Linux, Documentation/networking/proc_net_tcp.rst).

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::IpAddr;

use roce_linux::Root;

const ESTABLISHED: &str = "01";

/// How many are established, by their local address.
pub fn by_address(root: &Root) -> HashMap<IpAddr, usize> {
    let mut connections = HashMap::new();
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(|table| root.path(table));
    // A busy host's table is too long to read whole.
    for table in
        tables.iter().filter(|path| path.is_file()).filter_map(|path| File::open(path).ok())
    {
        for line in BufReader::new(table).lines().map_while(Result::ok) {
            if let [_, local, remote, ESTABLISHED, ..] =
                line.split_whitespace().collect::<Vec<_>>()[..]
                && let Some(local) = address(local)
                && address(remote) != Some(local)
            {
                *connections.entry(local).or_default() += 1;
            }
        }
    }
    connections
}

/// Of "0100007F:0016": words of 32 bits, each in the host's byte order, and then the port.
fn address(socket: &str) -> Option<IpAddr> {
    let mut bytes = Vec::new();
    for word in socket.split_once(':')?.0.as_bytes().chunks(8) {
        bytes.extend(u32::from_str_radix(str::from_utf8(word).ok()?, 16).ok()?.to_ne_bytes());
    }
    let v4 = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from);
    Some(v4.or(<[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from)).ok()?.to_canonical())
}
