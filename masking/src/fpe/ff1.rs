//! FF1 of NIST SP 800-38G with AES-256, on numbers below 2^126 rather than on strings of numerals. With that limit each
//! round needs one AES block and machine arithmetic, where a general implementation needs big integers.

use aes::{
    Aes256,
    cipher::{
        BlockCipherEncBackend, BlockCipherEncClosure, BlockCipherEncrypt, BlockSizeUser, KeyInit, consts::U16,
    },
};

const ROUNDS: u8 = 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    Encrypt,
    Decrypt,
}

pub(super) struct Ff1(Aes256);

/// FF1 for one radix, length and tweak.
struct Permutation<F> {
    encrypt_block: F,
    /// How many values each half has.
    sizes: [u64; 2],
    /// The last block that a round encrypts, before the round's number and the half are mixed into it.
    constant: u128,
    /// The standard's `b`.
    half_bytes: u32,
}

/// Permutes the numbers below `size` by cycle walking: FF1 is applied to the bits until the result is below `size`
/// again.
struct CycleWalk<'a> {
    number: &'a mut u128,
    size: u128,
    context: u128,
    direction: Direction,
}

impl Ff1 {
    pub(super) fn new(key: [u8; 32]) -> Self {
        Self(Aes256::new(&key.into()))
    }

    /// Replaces `number` with another below `size`, one-to-one. Each `context` gives a different permutation.
    pub(super) fn permute(&self, number: &mut u128, size: u128, context: u128, direction: Direction) {
        self.0.encrypt_with_backend(CycleWalk { number, size, context, direction });
    }
}

impl BlockSizeUser for CycleWalk<'_> {
    type BlockSize = U16;
}

/// With this trait the CPU's AES instructions are detected once, and all the rounds are compiled with them inlined.
impl BlockCipherEncClosure for CycleWalk<'_> {
    #[inline(always)]
    fn call<B: BlockCipherEncBackend<BlockSize = U16>>(self, backend: &B) {
        let encrypt_block = |block: u128| {
            let mut bytes = block.to_be_bytes().into();
            backend.encrypt_block_inplace(&mut bytes);
            u128::from_be_bytes(bytes.into())
        };
        let tweak = [self.size.to_be_bytes(), self.context.to_be_bytes()];
        let bits = (self.size - 1).max(3).ilog2() + 1;
        let permutation = Permutation::new(encrypt_block, 2, bits, tweak.as_flattened());
        loop {
            *self.number = permutation.apply(*self.number, self.direction);
            if *self.number < self.size {
                return;
            }
        }
    }
}

#[inline(always)]
fn modulo(number: u128, size: u64) -> u64 {
    if size & (size - 1) == 0 { number as u64 & (size - 1) } else { (number % u128::from(size)) as u64 }
}

impl<F: Fn(u128) -> u128> Permutation<F> {
    #[inline(always)]
    fn new(encrypt_block: F, radix: u32, length: u32, tweak: &[u8]) -> Self {
        let sizes = [length / 2, length.div_ceil(2)].map(|digits| u64::from(radix).pow(digits));
        let half_bytes = (sizes[1] - 1).ilog2() / 8 + 1;
        let words = [
            0x0102_0100 | radix >> 16,
            radix << 16 | 0x0a00 | (length / 2) & 0xff,
            length,
            tweak.len() as u32,
        ];
        let mut constant = words.into_iter().fold(0, |block, word| block << 32 | u128::from(word));
        let (blocks, rest) = tweak.as_chunks::<16>();
        for block in blocks {
            constant = encrypt_block(constant) ^ u128::from_be_bytes(*block);
        }
        constant = encrypt_block(constant)
            ^ u128::from_be_bytes(std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0)));
        if rest.len() + half_bytes as usize + 1 > 16 {
            constant = encrypt_block(constant);
        }
        Self { encrypt_block, sizes, constant, half_bytes }
    }

    /// The Feistel round function. Given one half, returns what to add to the other half, and that other half's size.
    #[inline(always)]
    fn round_function(&self, round: u8, half: u64) -> (u64, u64) {
        let size = self.sizes[usize::from(round % 2)];
        let block = (self.encrypt_block)(
            self.constant ^ u128::from(round) << (8 * self.half_bytes) ^ u128::from(half),
        );
        (modulo(if self.half_bytes <= 4 { block >> 64 } else { block >> 32 }, size), size)
    }

    #[inline(always)]
    fn apply(&self, number: u128, direction: Direction) -> u128 {
        let (mut left, mut right) =
            ((number / u128::from(self.sizes[1])) as u64, modulo(number, self.sizes[1]));
        for round in 0..ROUNDS {
            (left, right) = if direction == Direction::Encrypt {
                let (mixed, size) = self.round_function(round, right);
                (right, modulo((left + mixed).into(), size))
            } else {
                let (mixed, size) = self.round_function(ROUNDS - 1 - round, left);
                (modulo((right + size - mixed).into(), size), left)
            };
        }
        u128::from(left) * u128::from(self.sizes[1]) + u128::from(right)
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

    fn encrypt_block(block: u128) -> u128 {
        let mut bytes = block.to_be_bytes().into();
        Aes256::new(&key().into()).encrypt_block(&mut bytes);
        u128::from_be_bytes(bytes.into())
    }

    /// Samples 7 to 9, which are those for AES-256.
    #[test]
    fn agrees_with_the_samples_of_nist() {
        for (radix, tweak, plain, secret) in [
            (10, "", "0123456789", "6657667009"),
            (10, "39383736353433323130", "0123456789", "1001623463"),
            (36, "3737373770717273373737", "0123456789abcdefghi", "xs8a0azh2avyalyzuwd"),
        ] {
            let permutation =
                Permutation::new(encrypt_block, radix, plain.len() as u32, &hex::decode(tweak).unwrap());
            let [plain, secret] = [plain, secret].map(|text| u128::from_str_radix(text, radix).unwrap());
            assert_eq!(permutation.apply(plain, Direction::Encrypt), secret);
            assert_eq!(permutation.apply(secret, Direction::Decrypt), plain);
        }
    }

    #[test]
    fn agrees_with_another_implementation_on_bits() {
        let theirs = FF1::<Aes256>::new(&key(), 2).unwrap();
        for length in 20..127 {
            let (number, tweak) =
                (encrypt_block(length.into()) >> (128 - length), &KEY.as_bytes()[..length as usize % 40]);
            let bits: Vec<u16> = (0..length).rev().map(|bit| (number >> bit & 1) as u16).collect();
            let secret = Vec::<u16>::from(theirs.encrypt(tweak, &FlexibleNumeralString::from(bits)).unwrap());
            let secret = secret.into_iter().fold(0, |sum, bit| sum << 1 | u128::from(bit));
            assert_eq!(
                Permutation::new(encrypt_block, 2, length, tweak).apply(number, Direction::Encrypt),
                secret
            );
        }
    }
}
