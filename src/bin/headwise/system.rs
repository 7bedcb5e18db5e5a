//! `devices`, `verify` and `completions`.

use std::io::Write;

use anyhow::{Result, ensure};
use clap::CommandFactory;
use clap_complete::Shell;
use headwise::Device;
use headwise::harness::golden::{self, Setup};

use serde_json::json;

use crate::arguments::Arguments;
use crate::output::{json_line, notice};
use crate::session::Session;

pub fn devices(session: &Session) -> Result<()> {
    let mut out = std::io::stdout().lock();
    let devices = Device::list();
    if devices.is_empty() {
        // Fails with the reason.
        Device::open(&session.device_options())?;
    }
    devices.iter().try_for_each(|info| {
        if session.common.json {
            return json_line(&mut out, info);
        }
        Ok(writeln!(out, "{}: {} ({}, {}), {} kernels", info.index, info.name, info.kind, info.backend, info.kernels)?)
    })
}

pub fn verify(session: &Session, filter: &str) -> Result<()> {
    let mut setups = Setup::all(&session.device_options())?;
    setups.retain(|setup| session.common.kernels.is_none_or(|path| setup.device.kernels == Some(path)));
    let json = session.common.json;

    let outcomes: Vec<_> = setups.iter().map(|setup| verify_setup(setup, filter, json)).collect::<Result<_>>()?;
    let outcomes = outcomes.concat();
    let (cases, failed) = (outcomes.len(), outcomes.iter().filter(|passed| !**passed).count());
    ensure!(cases > 0, "no case has `{filter}` in its name");
    ensure!(failed == 0, "{failed} of {cases} cases failed");
    notice(format_args!("all {cases} cases passed"));
    Ok(())
}

/// Whether each case passed.
fn verify_setup(setup: &Setup, filter: &str, json: bool) -> Result<Vec<bool>> {
    let options = setup.open()?;
    let run = |(name, case): (&str, String)| {
        let error = golden::check(name, &options).err();
        let mut out = std::io::stdout().lock();
        match &error {
            _ if json => json_line(&mut out, &json!({"case": case, "passed": error.is_none(), "error": error}))?,
            Some(error) => writeln!(out, "FAILED {case}: {error}")?,
            None => writeln!(out, "ok     {case}")?,
        }
        Ok(error.is_none())
    };
    let cases = golden::names().into_iter().map(|name| (name, format!("{}/{name}", setup.name)));
    cases.filter(|(_, case)| case.contains(filter)).map(run).collect()
}

pub fn completions(shell: Shell) -> Result<()> {
    // Into memory first, because the generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "headwise", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}
