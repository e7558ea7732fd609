//! The opcodes of Multipath Reliable Connection, which keeps RoCE's Base Transport Header (OCP MRC
//! 1.0, 6.2.2 and table 7-6).

const WRITE_FIRST: u8 = 0xc6;
const WRITE_ONLY_WITH_IMMEDIATE: u8 = 0xcb;
const ACK: u8 = 0xd1;
const ENDPOINT_REQUEST: u8 = 0xd8;
const ENDPOINT_RESPONSE: u8 = 0xd9;
const SACK: u8 = 0xdc;
pub const NACK: u8 = 0xdd;
const PROBE_REQUEST: u8 = 0xde;

pub fn has_opcode(opcode: u8) -> bool {
    (WRITE_FIRST..=WRITE_ONLY_WITH_IMMEDIATE).contains(&opcode) || is_control(opcode)
}

/// Whether it is one of those that carry no data.
pub fn is_control(opcode: u8) -> bool {
    matches!(opcode, ACK | ENDPOINT_REQUEST | ENDPOINT_RESPONSE | SACK | NACK | PROBE_REQUEST)
}
