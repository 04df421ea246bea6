//! `pipeline completions`

use clap::Args;
use clap_complete::Shell;

use super::{Failure, print};

#[derive(Args)]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn execute(self) -> Result<(), Failure> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut crate::command_line(), "pipeline", &mut script);
        print(script)
    }
}
