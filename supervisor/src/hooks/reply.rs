//! What a hook's output means.

use midwatch_config::HookEvent;
use midwatch_inspect::OutputSchema;
use midwatch_protocol::Ruling;
use serde_json::{Value, json};

#[derive(Default)]
pub struct Reply {
    ruling: Ruling,
    /// Output that is not JSON.
    plain: Option<String>,
    /// Why it wants no more work done.
    halt: Option<String>,
    pub for_the_user: Option<String>,
}

impl From<Ruling> for Reply {
    fn from(ruling: Ruling) -> Self {
        Self { ruling, ..Self::default() }
    }
}

impl Reply {
    pub fn read(output: &str) -> Result<Self, String> {
        if !output.starts_with('{') {
            return Ok(Self { plain: (!output.is_empty()).then(|| output.into()), ..Self::default() });
        }
        let all: Value =
            serde_json::from_str(output).map_err(|error| format!("its JSON is not valid: {error}"))?;
        let own = &all["hookSpecificOutput"];
        if !own["updatedInput"].is_null() || !own["decision"]["updatedInput"].is_null() {
            return Err("it asks to change the call's input, which a hook cannot do".into());
        }
        let first = |fields: &[&Value]| fields.iter().find_map(|field| field.as_str()).map(String::from);
        let decision = first(&[&own["permissionDecision"], &own["decision"]["behavior"], &all["decision"]]);
        let why = first(&[&own["permissionDecisionReason"], &own["decision"]["message"], &all["reason"]]);
        let context = Vec::from_iter(first(&[&own["additionalContext"], &all["additionalContext"]]));
        let mut ruling = Ruling { context, ..Ruling::default() };
        match decision.map(|decision| decision.to_lowercase()).as_deref() {
            Some("block" | "deny") => ruling.block = Some(why.unwrap_or_default()),
            Some("ask") => ruling.ask = Some(why.unwrap_or_default()),
            Some("allow" | "approve") => ruling.allow = true,
            Some(_) => return Err("its decision is none of allow, ask, deny and block".into()),
            None => {}
        }
        let halt = (all["continue"] == false).then(|| first(&[&all["stopReason"]]).unwrap_or_default());
        Ok(Self { ruling, plain: None, halt, for_the_user: first(&[&all["systemMessage"]]) })
    }

    /// Its reasons name the hook as `label`.
    pub fn ruling(self, event: HookEvent, label: &str) -> Ruling {
        let Ruling { block, ask, allow, mut context } = self.ruling;
        let takes_plain = matches!(event, HookEvent::SessionStart | HookEvent::UserPromptSubmit);
        context.extend(self.plain.filter(|_| takes_plain));
        let signed = |why: String| format!("{label} says: {}", if why.is_empty() { "no" } else { &why });
        let block = block.or(self.halt.filter(|_| !event.is_an_ending()));
        Ruling { block: block.map(signed), ask: ask.map(signed), allow, context }
    }
}

/// Reads `{"ok": ..., "reason": ...}`. A model can object, and never approves on a person's behalf.
pub fn from_model(answer: &str) -> Result<Reply, String> {
    let shape = json!({"type": "object", "required": ["ok"], "properties": {"ok": {"type": "boolean"}}});
    let answer =
        OutputSchema::compile(&shape)?.read(answer).map_err(|_| "its model's answer could not be read")?;
    let block = (answer["ok"] == false).then(|| answer["reason"].as_str().unwrap_or_default().into());
    Ok(Ruling { block, ..Ruling::default() }.into())
}
