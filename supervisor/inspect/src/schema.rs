//! Holding a model's answer to a JSON Schema.

use boon::{Compiler, SchemaIndex, Schemas, SchemeUrlLoader};
use midwatch_protocol::one_line;
use serde_json::Value;

const NAME: &str = "urn:midwatch:output";

pub struct OutputSchema(Schemas, SchemaIndex);

impl OutputSchema {
    /// A `$ref` to a file or an address is refused, not followed.
    pub fn compile(schema: &Value) -> Result<Self, String> {
        let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        let explain = |error| one_line(&format!("{error:#}"), 500);
        compiler.add_resource(NAME, schema.clone()).map_err(explain)?;
        let index = compiler.compile(NAME, &mut schemas).map_err(explain)?;
        Ok(Self(schemas, index))
    }

    /// The value that `answer` is, or that its one code block holds.
    pub fn read(&self, answer: &str) -> Result<Value, String> {
        let in_block = || {
            let (block, _) = answer.split_once("```")?.1.split_once('\n')?.1.rsplit_once("```")?;
            serde_json::from_str(block).ok()
        };
        let value: Value = serde_json::from_str(answer)
            .or_else(|error| in_block().ok_or_else(|| format!("it is not JSON ({error})")))?;
        self.0.validate(&value, self.1).map_err(|error| one_line(&error.to_string(), 1000))?;
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_answer_is_held_to_the_whole_schema() {
        let schema = json!({ "properties": { "n": { "$ref": "#/$defs/small" } }, "$defs": { "small": { "maximum": 3 } } });
        let schema = OutputSchema::compile(&schema).unwrap();
        assert_eq!(schema.read("Here:\n```json\n{\"n\": 3}\n```"), Ok(json!({ "n": 3 })));
        assert!(schema.read("{\"n\": 4}").unwrap_err().contains("/n"));
        assert!(schema.read("three").unwrap_err().contains("not JSON"));
        assert!(OutputSchema::compile(&json!({ "type": "nothing" })).is_err());
        assert!(OutputSchema::compile(&json!({ "$ref": "other.json" })).is_err());
    }
}
