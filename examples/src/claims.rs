//! An experiment's claims, and the exit status that follows from them.

use crate::{Result, complain, say};
use std::process::ExitCode;

/// What an experiment claims, and whether each claim held.
#[derive(Default)]
pub struct Claims(Vec<(bool, String)>);

impl Claims {
    /// Records a claim.
    pub fn check(&mut self, held: bool, claim: impl Into<String>) {
        self.0.push((held, claim.into()));
    }
}

/// Prints the claims, or the error that stopped the experiment. Succeeds only if every claim held.
pub fn conclude(outcome: Result<Claims>) -> ExitCode {
    match outcome {
        Ok(Claims(claims)) => {
            for (held, claim) in &claims {
                say!("{:>6}  {claim}", if *held { "ok" } else { "FAILED" });
            }
            if claims.iter().all(|(held, _)| *held) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
        }
        Err(error) => {
            complain(error);
            ExitCode::FAILURE
        }
    }
}

#[test]
fn one_failed_claim_fails_the_experiment() {
    let status =
        |held: &[bool]| conclude(Ok(Claims(held.iter().map(|&held| (held, String::new())).collect())));
    assert_eq!(status(&[true, true]), ExitCode::SUCCESS);
    assert_eq!(status(&[true, false, true]), ExitCode::FAILURE);
}
