//! What a request means to a provider that is known: which budget it spends, and how many tokens.

use serde_json::Value;

/// The usual rule of thumb. The provider's counts correct it.
const BYTES_PER_TOKEN: u64 = 4;
/// An image or a file costs about this much, however long its encoding is.
const TOKENS_PER_FILE: u64 = 1_500;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Preset {
    None,
    OpenAi,
    Anthropic,
    GitHub,
}

impl Preset {
    pub fn reads_requests(self) -> bool {
        matches!(self, Self::OpenAi | Self::Anthropic)
    }

    /// The model or the resource, and what the request is likely to cost.
    pub fn size_up(self, path: &str, body: Option<&[u8]>) -> (String, u64) {
        if self == Self::GitHub {
            return (resource(path).to_owned(), 1);
        }
        let body = body.filter(|_| self.reads_requests());
        let Some(json) = body.and_then(|body| serde_json::from_slice::<Value>(body).ok()) else {
            return (String::new(), 1);
        };
        let mut tokens = text_in(&json).div_ceil(BYTES_PER_TOKEN);
        if self == Self::OpenAi {
            let most = ["max_tokens", "max_completion_tokens", "max_output_tokens"];
            let most = most
                .iter()
                .find_map(|name| json[name].as_u64())
                .unwrap_or(0);
            tokens = tokens.max(most.saturating_mul(json["n"].as_u64().unwrap_or(1)));
        }
        let model = json["model"].as_str().unwrap_or_default();
        (model.to_owned(), tokens)
    }
}

fn resource(path: &str) -> &'static str {
    // An enterprise server has a prefix.
    match path.strip_prefix("/api/v3").unwrap_or(path) {
        "/graphql" | "/api/graphql" => "graphql",
        "/search/code" => "code_search",
        path if path.starts_with("/search/") => "search",
        _ => "core",
    }
}

/// The parser bounds the depth.
fn text_in(json: &Value) -> u64 {
    match json {
        Value::String(text) if text.starts_with("data:") => TOKENS_PER_FILE * BYTES_PER_TOKEN,
        Value::Object(_) if json["type"] == "base64" => TOKENS_PER_FILE * BYTES_PER_TOKEN,
        Value::String(text) => text.len() as u64,
        Value::Array(items) => items.iter().map(text_in).sum(),
        Value::Object(fields) => fields.values().map(text_in).sum(),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_request_names_its_budget_and_its_cost() {
        let size_up =
            |preset: Preset, json: &Value| preset.size_up("/", Some(json.to_string().as_bytes()));
        let chat = json!({"model": "mini", "max_tokens": 500, "n": 2, "input": "x".repeat(396)});
        assert_eq!(size_up(Preset::OpenAi, &chat), ("mini".into(), 1_000));
        assert_eq!(size_up(Preset::Anthropic, &chat), ("mini".into(), 100));
        assert_eq!(size_up(Preset::None, &chat), (String::new(), 1));
        let image = json!([{"type": "base64", "data": "x".repeat(99_999)}]);
        assert_eq!(size_up(Preset::Anthropic, &image).1, TOKENS_PER_FILE);
        assert_eq!(Preset::OpenAi.size_up("/", Some(b"\xff")).1, 1);

        let paths = [
            "/graphql",
            "/api/v3/search/issues",
            "/search/code",
            "/repos/a/search/",
        ];
        let resources = paths.map(|path| Preset::GitHub.size_up(path, None).0);
        assert_eq!(resources, ["graphql", "search", "code_search", "core"]);
    }
}
