//! The password hash that both examples use.

use ring::pbkdf2::{self, PBKDF2_HMAC_SHA256};
use ring::rand::{self, SystemRandom};
use std::io;
use std::num::NonZeroU32;

/// A password, salted and hashed with PBKDF2.
pub struct Password {
    rounds: NonZeroU32,
    salt: [u8; 16],
    hash: [u8; 32],
}

impl Password {
    /// Hashes `password`, and keeps its thread busy meanwhile.
    pub fn new(password: &[u8], rounds: NonZeroU32) -> io::Result<Self> {
        let salt = rand::generate(&SystemRandom::new())
            .map_err(|_| io::Error::other("the OS gave no random salt"))?;
        let mut hashed = Self { rounds, salt: salt.expose(), hash: [0; 32] };
        pbkdf2::derive(PBKDF2_HMAC_SHA256, rounds, &hashed.salt, password, &mut hashed.hash);
        Ok(hashed)
    }

    /// Whether `attempt` is the password. It parks for its turn among the CPU-heavy calls.
    pub fn accepts(&self, attempt: &[u8]) -> bool {
        greenroom::compute(|| {
            pbkdf2::verify(PBKDF2_HMAC_SHA256, self.rounds, &self.salt, attempt, &self.hash)
        })
        .is_ok()
    }
}
