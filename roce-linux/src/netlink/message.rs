//! Writing and reading netlink attributes.

use std::str::Utf8Chunk;

use super::{HEADER_LEN, u16_at, u32_at, u64_at};

const NESTED: u16 = libc::NLA_F_NESTED as u16;
const TYPE_MASK: u16 = 0x3fff;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NetlinkMessage {
    kind: u16,
    flags: u16,
    body: Vec<u8>,
}

impl NetlinkMessage {
    /// `header` is the family's fixed part, such as an `ifinfomsg`.
    pub fn new(kind: u16, flags: u16, header: &[u8]) -> Self {
        Self { kind, flags, body: header.to_vec() }
    }

    pub fn flags(&self) -> u16 {
        self.flags
    }

    /// Those of a message that has no fixed header.
    pub fn attributes(&self) -> Attributes<'_> {
        Attributes(&self.body)
    }

    pub fn bytes(mut self, kind: u16, value: &[u8]) -> Self {
        self.body.extend((4 + value.len() as u16).to_ne_bytes());
        self.body.extend(kind.to_ne_bytes());
        self.body.extend(value);
        self.body.resize(self.body.len().next_multiple_of(4), 0);
        self
    }

    pub fn u32(self, kind: u16, value: u32) -> Self {
        self.bytes(kind, &value.to_ne_bytes())
    }

    pub fn string(self, kind: u16, value: &str) -> Self {
        self.bytes(kind, &[value.as_bytes(), &[0]].concat())
    }

    pub fn nested(self, kind: u16, fill: impl FnOnce(Self) -> Self) -> Self {
        self.with_header(kind | NESTED, &[], fill)
    }

    /// An attribute that holds a fixed header and then more attributes.
    pub fn with_header(self, kind: u16, header: &[u8], fill: impl FnOnce(Self) -> Self) -> Self {
        let inner = fill(Self::new(0, 0, header));
        self.bytes(kind, &inner.body)
    }

    pub fn encode(&self, sequence: u32) -> Vec<u8> {
        let len = (HEADER_LEN + self.body.len()) as u32;
        let flags = self.flags | libc::NLM_F_REQUEST as u16;
        let header: [&[u8]; 5] = [
            &len.to_ne_bytes(),
            &self.kind.to_ne_bytes(),
            &flags.to_ne_bytes(),
            &sequence.to_ne_bytes(),
            &[0; 4],
        ];
        [&header.concat()[..], &self.body].concat()
    }
}

/// A run of attributes. Reading stops at one that is cut short.
#[derive(Clone, Copy, Debug, Default)]
pub struct Attributes<'a>(pub &'a [u8]);

impl<'a> Attributes<'a> {
    /// The attributes after a fixed header of `len` bytes.
    pub fn after(len: usize, payload: &'a [u8]) -> Self {
        Self(payload.get(len..).unwrap_or_default())
    }

    pub fn iter(self) -> impl Iterator<Item = (u16, &'a [u8])> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let len = usize::from(u16_at(rest, 0)?);
            let attribute = (u16_at(rest, 2)? & TYPE_MASK, rest.get(4..len)?);
            rest = rest.get(len.next_multiple_of(4)..).unwrap_or_default();
            Some(attribute)
        })
    }

    pub fn get(self, kind: u16) -> Option<&'a [u8]> {
        self.iter().find(|(found, _)| *found == kind).map(|(_, value)| value)
    }

    pub fn u8(self, kind: u16) -> Option<u8> {
        self.get(kind)?.first().copied()
    }

    pub fn u32(self, kind: u16) -> Option<u32> {
        u32_at(self.get(kind)?, 0)
    }

    pub fn u64(self, kind: u16) -> Option<u64> {
        u64_at(self.get(kind)?, 0)
    }

    pub fn string(self, kind: u16) -> Option<String> {
        let text = self.get(kind)?.split(|&byte| byte == 0).next()?;
        // Two names that differ only in bytes that are no UTF-8 must stay apart.
        let escaped =
            |chunk: Utf8Chunk<'_>| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii());
        Some(text.utf8_chunks().map(escaped).collect())
    }

    pub fn nested(self, kind: u16) -> Self {
        Self(self.get(kind).unwrap_or_default())
    }

    /// The entries of a table.
    pub fn entries(self) -> impl Iterator<Item = Self> {
        self.iter().map(|(_, entry)| Self(entry))
    }
}
