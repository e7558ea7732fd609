//! The few XDR types that sFlow is made of. Each reader gives `None` if the input ends early.

use bytes::Buf;

pub fn word(input: &mut &[u8]) -> Option<u32> {
    input.try_get_u32().ok()
}

pub fn hyper(input: &mut &[u8]) -> Option<u64> {
    input.try_get_u64().ok()
}

pub fn words<const N: usize>(input: &mut &[u8]) -> Option<[u32; N]> {
    (input.len() >= 4 * N).then(|| std::array::from_fn(|_| input.get_u32()))
}

pub fn opaque<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = word(input)? as usize;
    let bytes = input.get(..len)?;
    *input = input.get(len.next_multiple_of(4)..).unwrap_or_default();
    Some(bytes)
}
