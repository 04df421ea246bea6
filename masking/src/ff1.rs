//! FF1 of NIST SP 800-38G with AES-256, on numbers below 2^127 rather than on strings of numerals.
//! That keeps it to one block a round and machine arithmetic, which no general implementation can.

use aes::{
    Aes256,
    cipher::{BlockCipherEncrypt, KeyInit},
};

const ROUNDS: u8 = 10;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction {
    Encrypt,
    Decrypt,
}

pub(crate) struct Ff1(Aes256);

/// FF1 for one radix, length and tweak.
pub(crate) struct Permutation<'a> {
    cipher: &'a Ff1,
    /// How many values each half has.
    sizes: [u128; 2],
    /// The last block that a round encrypts, but for the round's number and the half.
    constant: u128,
    /// The standard's `b`.
    half_bytes: u32,
}

impl Ff1 {
    pub(crate) fn new(key: [u8; 32]) -> Self {
        Self(Aes256::new(&key.into()))
    }

    #[inline]
    fn block(&self, block: u128) -> u128 {
        let mut bytes = block.to_be_bytes().into();
        self.0.encrypt_block(&mut bytes);
        u128::from_be_bytes(bytes.into())
    }

    pub(crate) fn permutation(&self, radix: u32, length: u32, tweak: &[u8]) -> Permutation<'_> {
        let sizes = [length / 2, length.div_ceil(2)].map(|digits| u128::from(radix).pow(digits));
        let half_bytes = (sizes[1] - 1).ilog2() / 8 + 1;
        let words = [
            0x0102_0100 | radix >> 16,
            radix << 16 | 0x0a00 | (length / 2) & 0xff,
            length,
            tweak.len() as u32,
        ];
        let mut constant = words.into_iter().fold(0, |block, word| block << 32 | u128::from(word));
        for start in (0..tweak.len() + half_bytes as usize + 1).step_by(16) {
            let (mut block, rest) = ([0; 16], tweak.get(start..).unwrap_or_default());
            block[..rest.len().min(16)].copy_from_slice(&rest[..rest.len().min(16)]);
            constant = self.block(constant) ^ u128::from_be_bytes(block);
        }
        Permutation { cipher: self, sizes, constant, half_bytes }
    }

    /// Permutes the numbers below `size`: FF1 on their bits, again and again until the result is one of them.
    pub(crate) fn permute(&self, mut number: u128, size: u128, context: u128, direction: Direction) -> u128 {
        let tweak = [size.to_be_bytes(), context.to_be_bytes()];
        let permutation = self.permutation(2, (size - 1).max(3).ilog2() + 1, tweak.as_flattened());
        loop {
            number = permutation.apply(number, direction);
            if number < size {
                return number;
            }
        }
    }
}

#[inline]
fn modulo(number: u128, size: u128) -> u128 {
    if size & (size - 1) == 0 { number & (size - 1) } else { number % size }
}

impl Permutation<'_> {
    pub(crate) fn apply(&self, number: u128, direction: Direction) -> u128 {
        let unused_bits = 128 - 8 * (self.half_bytes.next_multiple_of(4) + 4);
        let mix = |round: u8, half: u128| {
            let size = self.sizes[usize::from(round % 2)];
            let block = self.constant ^ u128::from(round) << (8 * self.half_bytes) ^ half;
            (modulo(self.cipher.block(block) >> unused_bits, size), size)
        };
        let (mut left, mut right) = (number / self.sizes[1], modulo(number, self.sizes[1]));
        for round in 0..ROUNDS {
            (left, right) = if direction == Direction::Encrypt {
                let (mixed, size) = mix(round, right);
                (right, modulo(left + mixed, size))
            } else {
                let (mixed, size) = mix(ROUNDS - 1 - round, left);
                (modulo(right + size - mixed, size), left)
            };
        }
        left * self.sizes[1] + right
    }
}

#[cfg(test)]
mod tests {
    use fpe::ff1::{FF1, FlexibleNumeralString};

    use super::*;

    const KEY: &str = "2B7E151628AED2A6ABF7158809CF4F3CEF4359D8D580AA4F7F036D6F04FC6A94";

    fn key() -> [u8; 32] {
        hex::decode(KEY).unwrap().try_into().unwrap()
    }

    /// Samples 7 to 9, which are those for AES-256.
    #[test]
    fn agrees_with_the_samples_of_nist() {
        let cipher = Ff1::new(key());
        for (radix, tweak, plain, secret) in [
            (10, "", "0123456789", "6657667009"),
            (10, "39383736353433323130", "0123456789", "1001623463"),
            (36, "3737373770717273373737", "0123456789abcdefghi", "xs8a0azh2avyalyzuwd"),
        ] {
            let permutation = cipher.permutation(radix, plain.len() as u32, &hex::decode(tweak).unwrap());
            let [plain, secret] = [plain, secret].map(|text| u128::from_str_radix(text, radix).unwrap());
            assert_eq!(permutation.apply(plain, Direction::Encrypt), secret);
            assert_eq!(permutation.apply(secret, Direction::Decrypt), plain);
        }
    }

    #[test]
    fn agrees_with_another_implementation_on_bits() {
        let (ours, theirs) = (Ff1::new(key()), FF1::<Aes256>::new(&key(), 2).unwrap());
        for length in 20..127 {
            let (number, tweak) =
                (ours.block(length.into()) >> (128 - length), &KEY.as_bytes()[..length as usize % 40]);
            let bits: Vec<u16> = (0..length).rev().map(|bit| (number >> bit & 1) as u16).collect();
            let secret = Vec::<u16>::from(theirs.encrypt(tweak, &FlexibleNumeralString::from(bits)).unwrap());
            let secret = secret.into_iter().fold(0, |sum, bit| sum << 1 | u128::from(bit));
            assert_eq!(ours.permutation(2, length, tweak).apply(number, Direction::Encrypt), secret);
        }
    }
}
