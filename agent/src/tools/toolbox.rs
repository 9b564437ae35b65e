//! Which tools a model has, and which of them it is told of.

use std::cell::OnceCell;
use std::rc::Rc;

use futures_util::future::join_all;
use midwatch_config::nearest;
use midwatch_isolation::Sandbox;
use midwatch_protocol::{ToolCall, ToolSpec, one_line};
use serde_json::{Value, json};

use super::{Shelf, Tool, change, on_demand, read, schema, search, shell, text};

/// How many of the tools, from the first, are declared.
pub(super) const DECLARED: usize = 7;
const DECLARED_TO_SMALL_MODELS: usize = 4;

pub(crate) struct Declared {
    pub specs: Vec<ToolSpec>,
    /// As bytes on the wire.
    pub size: usize,
}

impl FromIterator<ToolSpec> for Declared {
    fn from_iter<I: IntoIterator<Item = ToolSpec>>(specs: I) -> Self {
        let specs = Vec::from_iter(specs);
        let size = |spec: &ToolSpec| {
            80 + spec.name.len() + spec.description.len() + spec.parameters.to_string().len()
        };
        Self { size: specs.iter().map(size).sum(), specs }
    }
}

/// Which tools a conversation may use. A name may end in `*`.
#[derive(Default)]
pub(crate) struct Scope {
    pub only: Option<Vec<String>>,
    pub never: Vec<String>,
}

impl Scope {
    pub(super) fn has(&self, tool: &str) -> bool {
        let fits =
            |name: &String| name.strip_suffix('*').map_or(name == tool, |start| tool.starts_with(start));
        let is_basic = ["tool_search", "give_up", "ask"].contains(&tool);
        !self.never.iter().any(fits)
            && self.only.as_ref().is_none_or(|only| is_basic || only.iter().any(fits))
    }
}

pub(crate) struct Toolbox {
    /// Built-in tools come first, and so win a clash of names.
    tools: Vec<Rc<dyn Tool>>,
    pub shelves: Rc<[Box<dyn Shelf>]>,
    pub scope: Scope,
    caller: ToolSpec,
    declared: OnceCell<Declared>,
    for_small_models: OnceCell<Declared>,
}

impl Toolbox {
    pub fn new(extra: Vec<Box<dyn Tool>>, shelves: Vec<Box<dyn Shelf>>) -> Self {
        let built_in: [Rc<dyn Tool>; _] = [
            Rc::new(shell::Shell::new()),
            Rc::new(read::Read::new()),
            Rc::new(change::Write::new()),
            Rc::new(change::Edit::new()),
            Rc::new(search::Search::grep()),
            Rc::new(search::Search::glob()),
            Rc::new(on_demand::ToolSearch::new()),
            Rc::new(on_demand::GiveUp::new()),
            Rc::new(on_demand::Ask::new()),
        ];
        let tools = built_in.into_iter().chain(extra.into_iter().map(Rc::from)).collect();
        Self::of(tools, shelves.into(), Scope::default())
    }

    /// The same tools, for a conversation that may use only some.
    pub fn within(&self, scope: Scope) -> Self {
        Self::of(self.tools.clone(), Rc::clone(&self.shelves), scope)
    }

    fn of(tools: Vec<Rc<dyn Tool>>, shelves: Rc<[Box<dyn Shelf>]>, scope: Scope) -> Self {
        Self {
            tools,
            shelves,
            scope,
            caller: on_demand::caller(),
            declared: OnceCell::new(),
            for_small_models: OnceCell::new(),
        }
    }

    pub(super) fn specs(&self) -> impl Iterator<Item = &ToolSpec> {
        self.tools.iter().map(|tool| tool.spec())
    }

    pub(super) fn shelved(&self) -> Vec<Rc<dyn Tool>> {
        self.shelves.iter().flat_map(|shelf| shelf.tools()).collect()
    }

    /// Stocks the shelves with all they have, or with the tool `wanted`. Returns what went wrong.
    pub(super) async fn stock(&self, wanted: Option<&str>, sandbox: &Sandbox) -> Vec<String> {
        if self.specs().any(|spec| Some(spec.name.as_str()) == wanted) {
            return Vec::new();
        }
        join_all(self.shelves.iter().map(|shelf| shelf.stock(wanted, sandbox))).await.concat()
    }

    /// Stocks the tool that a call is for.
    pub async fn stock_for(&self, call: &ToolCall, sandbox: &Sandbox) -> Vec<String> {
        if call.name != self.caller.name {
            return self.stock(Some(&call.name), sandbox).await;
        }
        let arguments = serde_json::from_str(&call.arguments).unwrap_or_default();
        self.stock(Some(text(&arguments, "name")), sandbox).await
    }

    pub fn declared(&self) -> &Declared {
        self.declared.get_or_init(|| {
            self.specs()
                .take(DECLARED)
                .filter(|spec| self.scope.has(&spec.name))
                .chain([&self.caller])
                .cloned()
                .collect()
        })
    }

    /// Fewer tools, each with its first sentence and only its required arguments.
    pub fn for_small_models(&self) -> &Declared {
        let simplify = |full: &ToolSpec| {
            let required = &full.parameters["required"];
            let names = required.as_array().into_iter().flatten().filter_map(Value::as_str);
            let properties: Value = names.map(|name| (name, json!({"type": "string"}))).collect();
            ToolSpec {
                name: full.name.clone(),
                description: full.description.split_inclusive('.').take(1).collect(),
                parameters: json!({"type": "object", "properties": properties, "required": required}),
            }
        };
        self.for_small_models.get_or_init(|| {
            self.specs()
                .take(DECLARED_TO_SMALL_MODELS)
                .filter(|spec| self.scope.has(&spec.name))
                .map(simplify)
                .collect()
        })
    }

    /// The tool that a call is for, and its checked arguments. The error is for the model.
    pub fn parse(&self, call: &ToolCall) -> Result<(Rc<dyn Tool>, Value), String> {
        let mut arguments = match call.arguments.trim() {
            "" | "null" => json!({}),
            text => serde_json::from_str(text)
                .map_err(|error| format!("Not run: the arguments are not valid JSON: {error}."))?,
        };
        let check = |arguments: &mut Value, spec: &ToolSpec| {
            schema::check(arguments, &spec.parameters, "arguments")
                .map_err(|problem| format!("Not run: {problem}. {} takes {}", spec.name, spec.parameters))
        };
        let mut name = call.name.clone();
        if name == self.caller.name {
            check(&mut arguments, &self.caller)?;
            name = text(&arguments, "name").into();
            arguments = arguments.get_mut("arguments").map_or_else(|| json!({}), Value::take);
        }
        let shelved = self.shelved();
        let known = || self.tools.iter().chain(&shelved).filter(|tool| self.scope.has(&tool.spec().name));
        let Some(tool) = known().find(|tool| tool.spec().name == name) else {
            let likely = nearest(&name, known().map(|tool| tool.spec().name.as_str()));
            let hint = likely.map(|likely| format!(" Did you mean `{likely}`?")).unwrap_or_default();
            return Err(format!("There is no tool `{}`.{hint}", one_line(&name, 80)));
        };
        check(&mut arguments, tool.spec())?;
        Ok((Rc::clone(tool), arguments))
    }
}
