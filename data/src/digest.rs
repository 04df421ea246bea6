//! Unkeyed hashes, for comparing values. They are not masks: a value that can be guessed can be found from its hash.

use md5::Md5;
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha512};

use crate::Value;

#[derive(Clone, Copy, Debug)]
pub enum HashAlgorithm {
    Md5,
    Sha1,
    Sha256,
    Sha512,
}

impl HashAlgorithm {
    pub fn digest(self, bytes: &[u8]) -> Vec<u8> {
        match self {
            Self::Md5 => Md5::digest(bytes).to_vec(),
            Self::Sha1 => Sha1::digest(bytes).to_vec(),
            Self::Sha256 => Sha256::digest(bytes).to_vec(),
            Self::Sha512 => Sha512::digest(bytes).to_vec(),
        }
    }

    /// The hash of the values, in hex. A single value is hashed as its bytes or its text, and a single null gives null.
    /// With several values, each is prefixed by its length and a colon, and a null is `-`, so that different lists
    /// never give the same input.
    pub fn hash(self, values: &[Value<'_>]) -> Value<'static> {
        let mut message = Vec::new();
        for value in values {
            let mut bytes = Vec::new();
            match value {
                Value::Bytes(own) => bytes.extend_from_slice(own),
                other => other.write_text(&mut bytes),
            }
            match (values.len(), value) {
                (1, Value::Null) => return Value::Null,
                (1, _) => {}
                (_, Value::Null) => message.push(b'-'),
                _ => message.extend(format!("{}:", bytes.len()).bytes()),
            }
            message.extend(bytes);
        }
        hex::encode(self.digest(&message)).into()
    }
}
