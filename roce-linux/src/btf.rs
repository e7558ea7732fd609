//! Finds structure members in a module's BTF, which continues the kernel's own.
//!
//! aya does not read such split BTF, and the crates that do are copyleft.

use std::mem::offset_of;

use aya_obj::btf::BtfKind;
use aya_obj::generated::{
    btf_array, btf_decl_tag, btf_enum, btf_header, btf_member, btf_param, btf_type, btf_var,
    btf_var_secinfo,
};

use crate::netlink::u32_at;

const TYPE_LEN: usize = size_of::<btf_type>();
const MEMBER_LEN: usize = size_of::<btf_member>();
/// `struct btf_enum64`, which the bindings lack: a name, and a value in two halves.
const ENUM64_LEN: usize = 3 * size_of::<u32>();
/// Of a member's `offset`. The upper byte is a bit field's size.
const BIT_OFFSET_MASK: u32 = 0xff_ffff;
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
        let body = file.get(word(offset_of!(btf_header, hdr_len))?..)?;
        let section = |start, len| body.get(word(start)?..)?.get(..word(len)?);
        let mut types =
            section(offset_of!(btf_header, type_off), offset_of!(btf_header, type_len))?;
        self.strings
            .push(section(offset_of!(btf_header, str_off), offset_of!(btf_header, str_len))?);
        while !types.is_empty() {
            let (record, rest) = types.split_at_checked(record_len(types)?)?;
            self.types.push(record);
            types = rest;
        }
        Some(())
    }

    /// The byte offset of `path`, such as "ah_attr.grh.dgid", in the structure `name`.
    pub fn offset(&self, name: &str, path: &str) -> Option<u32> {
        let is_it = |record: &&[u8]| {
            kind_and_items(record).is_some_and(|(kind, _)| kind == BtfKind::Struct)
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
            BtfKind::Struct | BtfKind::Union => {
                record[TYPE_LEN..].chunks_exact(MEMBER_LEN).find_map(|member| {
                    let inner = of_id(u32_at(member, offset_of!(btf_member, type_))?)?;
                    let bits = u32_at(member, offset_of!(btf_member, offset))? & BIT_OFFSET_MASK;
                    match self.name(member)? {
                        [] => self
                            .member(inner, wanted, depth)
                            .map(|(found, more)| (found, bits + more)),
                        name => (name == wanted.as_bytes()).then_some((inner, bits)),
                    }
                })
            }
            BtfKind::Typedef | BtfKind::Volatile | BtfKind::Const | BtfKind::Restrict => self
                .member(
                    of_id(u32_at(record, offset_of!(btf_type, __bindgen_anon_1.type_))?)?,
                    wanted,
                    depth,
                ),
            _ => None,
        }
    }

    /// Of a type or a member, which both start with the offset of their name.
    fn name(&self, record: &[u8]) -> Option<&'a [u8]> {
        let mut offset = u32_at(record, offset_of!(btf_type, name_off))? as usize;
        for strings in &self.strings {
            match offset.checked_sub(strings.len()) {
                Some(beyond) => offset = beyond,
                None => return strings[offset..].split(|&byte| byte == 0).next(),
            }
        }
        None
    }
}

/// `BTF_INFO_KIND` and `BTF_INFO_VLEN` in Linux, include/uapi/linux/btf.h.
fn kind_and_items(record: &[u8]) -> Option<(BtfKind, usize)> {
    let info = u32_at(record, offset_of!(btf_type, info))?;
    Some((BtfKind::try_from(info >> 24 & 0x1f).ok()?, (info & 0xffff) as usize))
}

/// With what follows the common part, which depends on the kind (Linux, Documentation/bpf/btf.rst).
fn record_len(record: &[u8]) -> Option<usize> {
    use BtfKind::*;
    let (kind, items) = kind_and_items(record)?;
    let extra = match kind {
        Int => size_of::<u32>(),
        Var => size_of::<btf_var>(),
        DeclTag => size_of::<btf_decl_tag>(),
        Array => size_of::<btf_array>(),
        Struct | Union => items * MEMBER_LEN,
        DataSec => items * size_of::<btf_var_secinfo>(),
        Enum => items * size_of::<btf_enum>(),
        Enum64 => items * ENUM64_LEN,
        FuncProto => items * size_of::<btf_param>(),
        Ptr | Fwd | Typedef | Volatile | Const | Restrict | Func | Float | TypeTag => 0,
        Unknown => return None,
    };
    Some(TYPE_LEN + extra)
}
