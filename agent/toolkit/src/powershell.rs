//! PowerShell, for tasks on Windows.

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use midwatch_agent::{Subject, Tool, ToolContext, ToolError, ToolOutput, count, text, tool_spec};
use midwatch_isolation::Command;
use midwatch_protocol::ToolSpec;
use serde_json::{Value, json};

struct PowerShell {
    spec: ToolSpec,
}

pub(crate) fn tool() -> Box<dyn Tool> {
    let properties = json!({"command": {"type": "string"}, "timeout": {"type": "integer", "minimum": 1}});
    Box::new(PowerShell {
        spec: tool_spec("powershell_run", "Run a Windows PowerShell script in the checkout.", 1, properties),
    })
}

#[async_trait(?Send)]
impl Tool for PowerShell {
    has_spec!();

    fn subjects<'a>(&self, arguments: &'a Value) -> Vec<Subject<'a>> {
        vec![Subject::ShellLine(text(arguments, "command"))]
    }

    /// We cannot read PowerShell well enough to say that a script is harmless.
    fn is_risky(&self, _: &Value) -> bool {
        true
    }

    async fn run(&self, arguments: Value, context: &ToolContext<'_>) -> Result<ToolOutput, ToolError> {
        let script =
            format!("[Console]::OutputEncoding = [Text.Encoding]::UTF8\n{}", text(&arguments, "command"));
        // Encoded, it passes through sh and the Windows command line untouched.
        let script =
            BASE64_STANDARD.encode(script.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
        let line =
            format!("exec powershell -NoProfile -NonInteractive -OutputFormat Text -EncodedCommand {script}");
        context.run_command(Command::shell(line), count(&arguments, "timeout")).await
    }
}
