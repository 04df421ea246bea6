//! A compiled script, ready to run on one record after another.

use std::{sync::Arc, time::Duration};

use pipeline_api::Stop;
use pipeline_expression::Scope as Parameters;
use rhai::{AST, Caches, Dynamic, Engine, EvalAltResult, EvalContext, Expr, Position, Scope, StmtBlock};

use super::{
    analysis::Analysis,
    budget,
    error::script_error,
    operators,
    record::{self, ScriptRecord},
    sandbox,
    state::{self, ScriptState},
    text_functions, values,
};

/// Everything that a [`Program`] is compiled from.
pub(super) struct ProgramSpec {
    pub source: String,
    pub max_operations: u64,
    pub timeout: Duration,
    pub environment: &'static str,
    pub parameters: Arc<Parameters>,
}

/// Each worker compiles its own program, since threads that share rhai's reference counts slow each other down.
pub(super) struct Program {
    engine: Engine,
    functions: AST,
    body: Expr,
    scope: Scope<'static>,
    /// Kept between records, because `Engine::run_ast` would look every function up again for each record.
    caches: Caches,
    pub analysis: Analysis,
    pub state: ScriptState,
}

impl Program {
    pub(super) fn compile(spec: &ProgramSpec, stop: &Stop) -> Result<Self, String> {
        let parameters: rhai::Map = (spec.parameters.names.iter())
            .map(|(name, value)| (name.into(), values::to_dynamic(value.clone()).unwrap_or_default()))
            .collect();
        let mut scope = Scope::new();
        let state = ScriptState::default();
        scope.push_constant("ENV", spec.environment).push_constant("params", parameters);
        scope.push("state", state.clone());
        let mut engine = sandbox::engine(spec.max_operations);
        let ast = engine
            .compile_with_scope(scope.clone().push("record", ()), &spec.source)
            .map_err(|error| format!("the script does not compile: {error}"))?;
        let analysis = Analysis::of(&ast)?;
        text_functions::register(&mut engine, analysis.calls_as_statements.clone());
        record::register(&mut engine, &analysis);
        values::register(&mut engine);
        operators::register(&mut engine, &analysis.operators);
        state::register(&mut engine);
        let body =
            Expr::Stmt(StmtBlock::new(ast.statements().to_vec(), Position::NONE, Position::NONE).into());
        let mut program =
            Self { engine, functions: ast, body, scope, caches: Caches::new(), analysis, state };
        program.set_limits(spec, stop);
        Ok(program)
    }

    /// Makes the script end when its time is up, or when it is slow and the run is to stop.
    pub(super) fn set_limits(&mut self, spec: &ProgramSpec, stop: &Stop) {
        let (timeout, stop) = (spec.timeout, stop.clone());
        budget::start_clock();
        self.engine.on_progress(move |_| {
            let spent = budget::time_spent()?;
            (spent >= timeout || (spent >= super::STOP_GRACE && stop.is_requested())).then_some(Dynamic::UNIT)
        });
    }

    /// Runs the script on one record. Adds to `produced` the records that the script emitted, or else the final value
    /// of `record`.
    pub(super) fn run(
        &mut self,
        record: ScriptRecord,
        produced: &mut Vec<Dynamic>,
    ) -> Result<(), Box<EvalAltResult>> {
        budget::begin_record();
        self.scope.push("record", record);
        let mut global = self.engine.new_global_runtime_state();
        global.lib.push(self.functions.shared_lib().clone());
        let ran = EvalContext::new(&self.engine, &mut global, &mut self.caches, &mut self.scope, None)
            .eval_expression_tree(&(&self.body).into());
        let record = self.scope.remove::<Dynamic>("record").unwrap_or_default();
        let emitted = record::take_emitted();
        if self.analysis.uses_state && !self.scope.get("state").is_some_and(Dynamic::is::<ScriptState>) {
            self.scope.set_value("state", self.state.clone());
            return Err(script_error("`state` cannot be replaced; set its keys instead"));
        }
        match (ran, emitted) {
            (Err(error), _) if !matches!(*error, EvalAltResult::Return(..) | EvalAltResult::Exit(..)) => {
                return Err(error);
            }
            (_, Some(emitted)) => produced.extend(emitted),
            (_, None) => produced.push(record.flatten()),
        }
        Ok(())
    }
}
