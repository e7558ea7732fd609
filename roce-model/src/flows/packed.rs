//! Stores counters compactly. Most of a flow's are zero, and there can be a million flows.

use smallvec::SmallVec;

/// Up to 32 numbers. Each that is not zero takes a byte for its position and length, and then its
/// own bytes. What exceeds `INLINE` bytes goes to the heap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Packed<const NUMBERS: usize, const INLINE: usize>(SmallVec<[u8; INLINE]>);

impl<const NUMBERS: usize, const INLINE: usize> Packed<NUMBERS, INLINE> {
    pub fn new(numbers: [u64; NUMBERS]) -> Self {
        const { assert!(NUMBERS <= 32) };
        let mut bytes = SmallVec::new();
        for (at, number) in numbers.into_iter().enumerate().filter(|(_, number)| *number != 0) {
            let last = number.ilog2() as usize / 8;
            bytes.push((at << 3 | last) as u8);
            for byte in 0..=last {
                bytes.push((number >> (8 * byte)) as u8);
            }
        }
        Self(bytes)
    }

    pub fn numbers(&self) -> [u64; NUMBERS] {
        let mut numbers = [0; NUMBERS];
        let mut rest = &self.0[..];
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
            assert_eq!(Packed::<32, 16>::new(numbers).numbers(), numbers);
        }
    }
}
