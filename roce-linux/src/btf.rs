//! Finds structure members in a module's BTF, which continues the kernel's own.
//!
//! aya does not read such split BTF, and the crates that do are copyleft.

use crate::netlink::u32_at;

const TYPE_LEN: usize = 12;
const MEMBER_LEN: usize = 12;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
/// typedef, volatile, const and restrict.
const ALIASES: std::ops::RangeInclusive<u32> = 8..=11;
const MAX_DEPTH: usize = 16;

#[derive(Default)]
pub struct Btf<'a> {
    /// Each type's record; the type with id 1 is the first.
    types: Vec<&'a [u8]>,
    strings: Vec<&'a [u8]>,
}

impl<'a> Btf<'a> {
    /// Adds the kernel's BTF, and after it a module's.
    pub fn add(&mut self, file: &'a [u8]) -> Option<()> {
        let word = |at| Some(u32_at(file, at)? as usize);
        let section = |at| file.get(word(4)? + word(at)?..)?.get(..word(at + 4)?);
        let mut types = section(8)?;
        self.strings.push(section(16)?);
        while !types.is_empty() {
            let (kind, items) = kind_and_items(types)?;
            let extra = match kind {
                1 | 14 | 17 => 4,
                3 => 12,
                STRUCT | UNION | 15 | 19 => 12 * items,
                6 | 13 => 8 * items,
                2 | 7..=12 | 16 | 18 => 0,
                _ => return None,
            };
            let (record, rest) = types.split_at_checked(TYPE_LEN + extra)?;
            self.types.push(record);
            types = rest;
        }
        Some(())
    }

    /// The byte offset of `path`, such as "ah_attr.grh.dgid", in the structure `name`.
    pub fn offset(&self, name: &str, path: &str) -> Option<u32> {
        let is_it = |record: &&[u8]| {
            kind_and_items(record).is_some_and(|(kind, _)| kind == STRUCT)
                && self.name(record) == Some(name.as_bytes())
        };
        let start = (self.types.iter().copied().rfind(is_it)?, 0);
        let step = |(record, bits), member| {
            self.member(record, member, MAX_DEPTH).map(|(inner, more)| (inner, bits + more))
        };
        path.split('.').try_fold(start, step).map(|(_, bits)| bits / 8)
    }

    /// A member's type and bit offset, also inside anonymous members.
    fn member(&self, record: &'a [u8], wanted: &str, depth: usize) -> Option<(&'a [u8], u32)> {
        let of_id = |id: u32| self.types.get((id as usize).checked_sub(1)?).copied();
        let depth = depth.checked_sub(1)?;
        match kind_and_items(record)?.0 {
            STRUCT | UNION => record[TYPE_LEN..].chunks_exact(MEMBER_LEN).find_map(|member| {
                // The upper byte is a bit field's size.
                let inner = of_id(u32_at(member, 4)?)?;
                let bits = u32_at(member, 8)? & 0xff_ffff;
                match self.name(member)? {
                    [] => {
                        self.member(inner, wanted, depth).map(|(found, more)| (found, bits + more))
                    }
                    name => (name == wanted.as_bytes()).then_some((inner, bits)),
                }
            }),
            kind if ALIASES.contains(&kind) => {
                self.member(of_id(u32_at(record, 8)?)?, wanted, depth)
            }
            _ => None,
        }
    }

    fn name(&self, record: &[u8]) -> Option<&'a [u8]> {
        let mut offset = u32_at(record, 0)? as usize;
        for strings in &self.strings {
            match offset.checked_sub(strings.len()) {
                Some(beyond) => offset = beyond,
                None => return strings[offset..].split(|&byte| byte == 0).next(),
            }
        }
        None
    }
}

fn kind_and_items(record: &[u8]) -> Option<(u32, usize)> {
    u32_at(record, 4).map(|info| (info >> 24 & 0x1f, (info & 0xffff) as usize))
}
