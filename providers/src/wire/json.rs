//! Writing JSON straight to bytes, so that a long history is never copied into a tree, and lenient reading.

use midwatch_protocol::ToolSpec;
use serde::Serialize;
use serde_json::Value;

/// An open object or array, closed when dropped.
pub(super) struct Scope<'a, const END: u8> {
    out: &'a mut Vec<u8>,
    empty: bool,
}

pub(super) type Object<'a> = Scope<'a, b'}'>;
pub(super) type Array<'a> = Scope<'a, b']'>;

impl<'a, const END: u8> Scope<'a, END> {
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        out.push(if END == b'}' { b'{' } else { b'[' });
        Self { out, empty: true }
    }

    fn next(&mut self) -> &mut Vec<u8> {
        if !std::mem::take(&mut self.empty) {
            self.out.push(b',');
        }
        self.out
    }
}

impl<const END: u8> Drop for Scope<'_, END> {
    fn drop(&mut self) {
        self.out.push(END);
    }
}

fn write(out: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    let written = serde_json::to_writer(out, value);
    debug_assert!(written.is_ok(), "text, numbers and JSON values always serialise to memory");
}

impl Object<'_> {
    fn key(&mut self, key: &str) -> &mut Vec<u8> {
        let out = self.next();
        write(out, key);
        out.push(b':');
        out
    }

    pub fn put(&mut self, key: &str, value: impl Serialize) -> &mut Self {
        write(self.key(key), &value);
        self
    }

    /// Leaves the key out when there is no value.
    pub fn maybe(&mut self, key: &str, value: Option<impl Serialize>) -> &mut Self {
        match value {
            Some(value) => self.put(key, value),
            None => self,
        }
    }

    /// `json` must be valid.
    pub fn raw(&mut self, key: &str, json: &str) -> &mut Self {
        self.key(key).extend_from_slice(json.as_bytes());
        self
    }

    pub fn object(&mut self, key: &str) -> Object<'_> {
        Object::new(self.key(key))
    }

    pub fn array(&mut self, key: &str) -> Array<'_> {
        Array::new(self.key(key))
    }

    /// A tool's name and description, and its schema without the `$schema` key that some vendors refuse.
    pub fn tool(&mut self, tool: &ToolSpec, schema_key: &str) -> &mut Self {
        self.put("name", &tool.name).put("description", &tool.description).schema(schema_key, tool)
    }

    pub fn schema(&mut self, key: &str, tool: &ToolSpec) -> &mut Self {
        let mut schema = self.object(key);
        if tool.parameters.get("type").is_none() {
            schema.put("type", "object");
        }
        for (key, value) in fields(&tool.parameters).filter(|(key, _)| *key != "$schema") {
            schema.put(key, value);
        }
        drop(schema);
        self
    }
}

impl Array<'_> {
    pub fn push(&mut self, value: impl Serialize) {
        write(self.next(), &value);
    }

    pub fn object(&mut self) -> Object<'_> {
        Object::new(self.next())
    }
}

/// A string, or "" for anything else.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn filled(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.trim().is_empty())
}

pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// A token count, which some vendors write as a float. The bound keeps sums from overflowing.
pub(crate) fn count(value: &Value) -> Option<u64> {
    value.as_f64().filter(|number| (0.0..1e12).contains(number)).map(|number| number as u64)
}

/// Adds `more` to the string under `key` of an object.
pub(super) fn append(object: &mut Value, key: &str, more: &str) {
    match object.as_object_mut().map(|fields| fields.entry(key).or_insert(Value::Null)) {
        Some(Value::String(text)) => text.push_str(more),
        Some(other) => *other = more.into(),
        None => {}
    }
}
