//! Stores counters compactly. Most of a flow's are zero, and there can be a million flows.

/// So many bytes fit beside their length in the room that a boxed slice takes anyway.
const INLINE: usize = 22;
/// A head and eight bytes.
const LONGEST: usize = 9;

/// Up to 32 numbers. Each that is not zero takes a byte for its position and length, and then its
/// own bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packed<const NUMBERS: usize>(Bytes);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Bytes {
    Inline(u8, [u8; INLINE]),
    Boxed(Box<[u8]>),
}

impl<const NUMBERS: usize> Default for Packed<NUMBERS> {
    fn default() -> Self {
        Self(Bytes::Inline(0, [0; INLINE]))
    }
}

impl<const NUMBERS: usize> Packed<NUMBERS> {
    pub fn new(numbers: [u64; NUMBERS]) -> Self {
        const { assert!(NUMBERS <= 32 && NUMBERS * LONGEST >= INLINE) };
        let mut room = [[0; LONGEST]; NUMBERS];
        let (bytes, mut len) = (room.as_flattened_mut(), 0);
        for (at, number) in numbers.into_iter().enumerate().filter(|(_, number)| *number != 0) {
            let last = number.ilog2() as usize / 8;
            bytes[len] = (at << 3 | last) as u8;
            bytes[len + 1..len + LONGEST].copy_from_slice(&number.to_le_bytes());
            len += 2 + last;
        }
        Self(match bytes.first_chunk() {
            Some(inline) if len <= INLINE => Bytes::Inline(len as u8, *inline),
            _ => Bytes::Boxed(bytes[..len].into()),
        })
    }

    pub fn numbers(&self) -> [u64; NUMBERS] {
        let mut numbers = [0; NUMBERS];
        let mut rest = match &self.0 {
            Bytes::Inline(len, bytes) => &bytes[..usize::from(*len)],
            Bytes::Boxed(bytes) => bytes,
        };
        while let Some((&head, tail)) = rest.split_first() {
            let (bytes, tail) = tail.split_at(usize::from(head & 7) + 1);
            let number = bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte));
            numbers[usize::from(head >> 3)] = number;
            rest = tail;
        }
        numbers
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_of_every_length_come_back() {
        for bit in 0..64 {
            let numbers: [u64; 32] = std::array::from_fn(|at| match at % 4 {
                0 => 0,
                1 => 1 << bit,
                2 => (1 << bit) - 1,
                _ => u64::MAX >> at,
            });
            assert_eq!(Packed::<32>::new(numbers).numbers(), numbers);
            let few = [0, numbers[1], numbers[2], 0, 1];
            assert_eq!(Packed::new(few).numbers(), few);
        }
    }
}
