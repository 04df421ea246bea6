//! Keeps a run outside PROD from archiving or deleting the input that PROD loads.

use pipeline_api::{Result, RunError, digest};

use crate::{attempt::context::Attempt, plan::pipeline::Plan, state::store::Store};

/// A PROD run records each input that it releases, by making an empty store that is named after the input. A run in
/// another environment is refused if it finds such a store, unless it has `--switch-env`.
pub(super) fn guard_production_input(plan: &mut Plan, attempt: &Attempt<'_>) -> Result<()> {
    let state = &attempt.options.state;
    let environment = attempt.environment();
    for (origin, input) in
        plan.origins().filter_map(|(name, origin)| Some((name, origin.input_releaser()?.input())))
    {
        let name = format!("input.PROD.{}", &digest(&input)[..16]);
        let is_production_input = Store::open(state, &name)?.is_some();
        if environment.is_production() && !is_production_input {
            Store::try_claim(state, &name, false)?;
        } else if !environment.is_production() && is_production_input {
            if !attempt.options.switch_environment {
                return Err(RunError::new(format!(
                    "PROD loads {input}, and this {environment} run would take its files away"
                ))
                .advise(format!(
                    "pass --env PROD; or --switch-env if those files really are for {environment} from now on"
                ))
                .in_stage(origin));
            }
            Store::claim(state, &name, true, "input")?.destroy()?;
        }
    }
    Ok(())
}
