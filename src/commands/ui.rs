//! `pipeline ui`

use std::path::PathBuf;

use clap::Args;
use pipeline_api::Stop;
use pipeline_console::{Folder, Server, Session};

use crate::{
    args::{InvocationArgs, StateArgs},
    catalog::CATALOG,
    failure::Failure,
    output::print,
    signals,
};

#[derive(Args)]
pub struct Ui {
    /// A pipeline file, or a folder of them
    #[arg(default_value = ".", value_name = "FILE|DIR")]
    path: PathBuf,
    #[command(flatten)]
    context: InvocationArgs,
    #[command(flatten)]
    state: StateArgs,
    /// The port to listen on, at 127.0.0.1 [default: any that is free]
    #[arg(long)]
    port: Option<u16>,
}

impl Ui {
    pub fn execute(self) -> Result<(), Failure> {
        let folder = Folder::new(&self.path).map_err(Failure::usage)?;
        let stop = Stop::default();
        let invocation = self.context.invocation(stop.clone())?;
        let session = Session::new(folder, &CATALOG, invocation, self.state.of_pipeline()?);
        let server = Server::bind(self.port, session)?;
        signals::watch(stop)?;
        let environment = self.context.environment;
        print(format!("The console for {environment} is at {}\nCtrl-C ends it.\n", server.link()))?;
        Ok(server.serve()?)
    }
}
