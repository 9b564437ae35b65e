//! Being a server that offers tools.

use std::sync::Arc;

use midwatch_isolation::{Reader, Writer};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::Value;

use crate::{Error, OfferedTool, implementation};

pub trait Service: Send + Sync + 'static {
    fn tools(&self) -> Vec<OfferedTool>;

    /// Runs on a thread of its own, and gives a JSON object. The error is for the caller's model.
    fn call(&self, name: &str, arguments: Value) -> Result<Value, String>;
}

/// Returns when the client closes stdin.
pub async fn serve_stdio(service: Arc<dyn Service>) -> Result<(), Error> {
    let (stdin, stdout) = rmcp::transport::stdio();
    serve(service, (Box::new(stdin), Box::new(stdout))).await
}

pub(crate) async fn serve(service: Arc<dyn Service>, streams: (Reader, Writer)) -> Result<(), Error> {
    let running = Handler(service).serve(streams).await.map_err(Error::refused)?;
    running.waiting().await.map(drop).map_err(Error::broken)
}

struct Handler(Arc<dyn Service>);

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(implementation())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tool = |OfferedTool { spec, read_only }| {
            let schema = spec.parameters.as_object().cloned().unwrap_or_default();
            Tool::new(spec.name, spec.description, schema)
                .annotate(ToolAnnotations::new().read_only(read_only))
        };
        Ok(ListToolsResult::with_all_items(self.0.tools().into_iter().map(tool).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (service, arguments) =
            (Arc::clone(&self.0), Value::Object(request.arguments.unwrap_or_default()));
        if !service.tools().iter().any(|tool| tool.spec.name == request.name) {
            return Err(ErrorData::invalid_params(format!("there is no tool `{}`", request.name), None));
        }
        let called = tokio::task::spawn_blocking(move || service.call(&request.name, arguments)).await;
        let result = match called.map_err(|error| ErrorData::internal_error(error.to_string(), None))? {
            Ok(value) => CallToolResult::structured(value),
            Err(why) => CallToolResult::error(vec![ContentBlock::text(why)]),
        };
        Ok(result.into())
    }
}
