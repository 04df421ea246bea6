//! A compiled script, ready to run on one record after another.

use std::sync::Arc;

use pipeline_expression::Scope as Parameters;
use rhai::{AST, Caches, Dynamic, Engine, EvalAltResult, EvalContext, Expr, Position, Scope, StmtBlock};

use super::{
    analysis::Analysis,
    failure,
    record::{self, Record},
    sandbox,
    state::{self, State},
    values,
};

/// All that a [`Program`] is made from.
pub(super) struct Recipe {
    pub source: String,
    pub max_operations: u64,
    pub environment: &'static str,
    pub parameters: Arc<Parameters>,
}

/// Each worker has its own, since threads that share rhai's reference counts slow each other down.
pub(super) struct Program {
    engine: Engine,
    functions: AST,
    body: Expr,
    scope: Scope<'static>,
    /// `Engine::run_ast` would look every function up anew for each record.
    caches: Caches,
    pub analysis: Analysis,
    pub state: State,
}

impl Program {
    pub(super) fn compile(recipe: &Recipe) -> Result<Self, String> {
        let parameters: rhai::Map = (recipe.parameters.names.iter())
            .map(|(name, value)| (name.into(), values::to_dynamic(value.clone()).unwrap_or_default()))
            .collect();
        let (mut scope, state) = (Scope::new(), State::default());
        scope.push_constant("ENV", recipe.environment).push_constant("params", parameters);
        scope.push("state", state.clone());
        let mut engine = sandbox::engine(recipe.max_operations);
        let ast = engine
            .compile_with_scope(scope.clone().push("record", ()), &recipe.source)
            .map_err(|error| format!("the script does not compile: {error}"))?;
        let analysis = Analysis::of(&ast)?;
        sandbox::add_text_helpers(&mut engine, analysis.calls_as_statements.clone());
        record::register(&mut engine, &analysis);
        values::register(&mut engine);
        state::register(&mut engine);
        let body =
            Expr::Stmt(StmtBlock::new(ast.statements().to_vec(), Position::NONE, Position::NONE).into());
        Ok(Self { engine, functions: ast, body, scope, caches: Caches::new(), analysis, state })
    }

    /// Adds the records that go on to `left`: those that the script emitted, or else what it left in `record`.
    pub(super) fn run(&mut self, record: Record, left: &mut Vec<Dynamic>) -> Result<(), Box<EvalAltResult>> {
        self.scope.push("record", record);
        let mut global = self.engine.new_global_runtime_state();
        global.lib.push(self.functions.shared_lib().clone());
        let ran = EvalContext::new(&self.engine, &mut global, &mut self.caches, &mut self.scope, None)
            .eval_expression_tree(&(&self.body).into());
        let (record, emitted) =
            (self.scope.remove::<Dynamic>("record").unwrap_or_default(), record::take_emitted());
        if self.analysis.uses_state && !self.scope.get("state").is_some_and(Dynamic::is::<State>) {
            self.scope.set_value("state", self.state.clone());
            return Err(failure("`state` cannot be replaced; set its keys instead"));
        }
        match (ran, emitted) {
            (Err(error), _) if !matches!(*error, EvalAltResult::Return(..) | EvalAltResult::Exit(..)) => {
                return Err(error);
            }
            (_, Some(emitted)) => left.extend(emitted),
            (_, None) => left.push(record.flatten()),
        }
        Ok(())
    }
}
