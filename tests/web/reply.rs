//! A response as a client reads it. Structured fields go through `sfv`, a parser of RFC 9651 that
//! shares nothing with the code that wrote them.

use std::collections::HashSet;

use reqwest::RequestBuilder;
use reqwest::header::HeaderMap;
use serde_json::Value;
use sfv::{List, ListEntry, Parser};

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

/// A policy's name and two of its parameters.
pub type Item = (String, i64, i64);

pub fn item(name: &str, first: i64, second: i64) -> Item {
    (name.to_owned(), first, second)
}

impl Reply {
    pub async fn to(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        Self {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            body: response.text().await.unwrap(),
        }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut values = self.headers.get_all(name).iter();
        let value = values.next()?;
        assert_eq!(values.next(), None, "{name} is repeated");
        Some(value.to_str().unwrap())
    }

    /// `RateLimit-Policy`: each name, quota and window.
    pub fn policies(&self) -> Vec<Item> {
        items(&self.headers, "ratelimit-policy", ["q", "w"])
    }

    /// `RateLimit`: each name, what remains and the seconds until the reset.
    pub fn limits(&self) -> Vec<Item> {
        limits(&self.headers)
    }

    /// `X-RateLimit-Limit`, `-Remaining` and `-Reset`.
    pub fn legacy(&self) -> [Option<&str>; 3] {
        ["limit", "remaining", "reset"].map(|name| self.header(&format!("x-ratelimit-{name}")))
    }

    pub fn problem(&self) -> Value {
        assert_eq!(
            self.header("content-type"),
            Some("application/problem+json")
        );
        let problem: Value = serde_json::from_str(&self.body).unwrap();
        assert_eq!(problem["status"], self.status);
        problem
    }

    pub fn mentions(&self, text: &str) -> bool {
        format!("{self:?}").contains(text)
    }
}

pub fn limits(headers: &HeaderMap) -> Vec<Item> {
    let draft_12 = items(headers, "ratelimit", ["a", "w"]);
    assert_eq!(
        draft_12,
        items(headers, "ratelimit", ["r", "t"]),
        "the drafts disagree"
    );
    draft_12
}

fn items(headers: &HeaderMap, field: &str, parameters: [&str; 2]) -> Vec<Item> {
    let lines: Vec<_> = headers
        .get_all(field)
        .iter()
        .map(|line| line.to_str().unwrap())
        .collect();
    assert!(!lines.contains(&""), "{field} is empty");
    let list: List = Parser::new(&lines.join(", ")).parse().unwrap();
    let mut names = HashSet::new();
    let read = |entry: &ListEntry| {
        let ListEntry::Item(entry) = entry else {
            panic!("{field} holds an inner list");
        };
        let name = entry.bare_item.as_string().unwrap().as_str();
        assert!(names.insert(name.to_owned()), "{field} repeats {name}");
        let [first, second] = parameters.map(|key| entry.params[key].as_integer().unwrap().into());
        item(name, first, second)
    };
    list.iter().map(read).collect()
}
