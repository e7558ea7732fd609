//! Reads who sent an LLDP frame (IEEE 802.1AB-2016, clause 8.5).

use std::time::Duration;

use bytes::Buf;
use roce_model::host::Neighbour;

const CHASSIS_ID: u16 = 1;
const PORT_ID: u16 = 2;
const TIME_TO_LIVE: u16 = 3;
const PORT_DESCRIPTION: u16 = 4;
const SYSTEM_NAME: u16 = 5;
const CHASSIS_IS_MAC: u8 = 4;
const PORT_IS_MAC: u8 = 3;

#[derive(Debug, PartialEq)]
pub struct Advertised {
    pub neighbour: Neighbour,
    /// Zero when the port says goodbye.
    pub life: Duration,
}

/// `body` follows the Ethernet header.
pub fn parse(mut body: &[u8]) -> Option<Advertised> {
    let mut fields = [None; SYSTEM_NAME as usize + 1];
    while let Ok(head @ 1..) = body.try_get_u16() {
        let (value, rest) = body.split_at_checked(usize::from(head & 0x1ff))?;
        body = rest;
        if let Some(field) = fields.get_mut(usize::from(head >> 9))
            && !value.is_empty()
        {
            *field = Some(value);
        }
    }
    let field = |kind: u16| fields[usize::from(kind)];
    let switch = match (field(SYSTEM_NAME), field(CHASSIS_ID)?) {
        (Some(name), _) => text(name),
        (None, [CHASSIS_IS_MAC, address @ ..]) => mac(address),
        (None, id) => text(&id[1..]),
    };
    let port = match (field(PORT_ID)?, field(PORT_DESCRIPTION)) {
        ([PORT_IS_MAC, ..], Some(description)) => text(description),
        ([PORT_IS_MAC, address @ ..], None) => mac(address),
        (id, _) => text(&id[1..]),
    };
    let seconds = field(TIME_TO_LIVE)?.try_get_u16().ok()?;
    Some(Advertised {
        neighbour: super::neighbour(&switch, &port),
        life: Duration::from_secs(seconds.into()),
    })
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').into()
}

fn mac(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":")
}
