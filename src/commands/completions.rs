//! `pipeline completions`

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::CommandLine;
use crate::{failure::Failure, output::print};

#[derive(Args)]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn execute(self) -> Result<(), Failure> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut CommandLine::command(), "pipeline", &mut script);
        print(script)
    }
}
