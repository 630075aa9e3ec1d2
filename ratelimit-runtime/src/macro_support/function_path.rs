//! A function's path, from the `type_name` of a closure inside it.
//!
//! The path is part of a Redis key, and processes built by different compilers must agree on it.
//! So it leaves out what `type_name` has spelt differently from one release to the next, and what
//! changes when code is moved or wrapped by another attribute.

/// `app::send`, `app::Client<app::Sms>::send` or `<app::Client as app::Notify>::send`.
pub(super) fn function_path(closure: &str) -> String {
    let text = shorten_standard_paths(&without_lifetimes(closure)).replace("r#", "");
    let mut segments = split_outside_brackets(&text, "::");
    segments.retain(|segment| !segment.starts_with("{{"));
    // A function's own type arguments would give a caller a fresh budget for each type.
    let function = segments
        .pop()
        .and_then(|last| last.split('<').next())
        .unwrap_or_default();

    // An `impl` away from its type's module is spelt `module::<impl Trait for Type>`.
    let block =
        segments.iter().enumerate().rev().find_map(|(at, segment)| {
            Some((at, segment.strip_prefix("<impl ")?.strip_suffix('>')?))
        });
    let owner = block.map(|(at, header)| (at, owner(header)));
    if let Some((at, owner)) = &owner {
        segments.splice(..=*at, [owner.as_str()]);
    }

    if let Some(route) = route_type(&segments, function) {
        return route.to_owned();
    }
    segments.push(function);
    segments.join("::")
}

fn owner(header: &str) -> String {
    match split_outside_brackets(header, " for ")[..] {
        [implemented, self_type] => format!("<{self_type} as {implemented}>"),
        _ if header.starts_with("dyn ") => format!("<{header}>"),
        _ => header.to_owned(),
    }
}

/// actix-web's `#[get]` turns `app::search` into a type of that name, and moves the function to
/// `<app::search as HttpServiceFactory>::register::search`.
fn route_type<'a>(parents: &[&'a str], function: &str) -> Option<&'a str> {
    let [owner, _method] = parents else {
        return None;
    };
    let (self_type, _) = owner.strip_prefix('<')?.split_once(" as ")?;
    self_type
        .strip_suffix(function)?
        .ends_with("::")
        .then_some(self_type)
}

fn without_lifetimes(text: &str) -> String {
    text.replace("'_, ", "")
        .replace("<'_>", "")
        .replace("&'_ ", "&")
        .replace(" + '_", "")
}

/// `alloc::string::String` becomes `String`: the standard library moves its private modules.
fn shorten_standard_paths(text: &str) -> String {
    let ends_path =
        |character: char| !character.is_alphanumeric() && !matches!(character, '_' | ':');
    text.split_inclusive(ends_path)
        .map(
            |path| match (path.split_once("::"), path.rsplit_once("::")) {
                (Some(("alloc" | "core" | "std", _)), Some((_, item))) => item,
                _ => path,
            },
        )
        .collect()
}

fn split_outside_brackets<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let (mut parts, mut start, mut depth) = (Vec::new(), 0, 0_usize);
    for (at, character) in text.char_indices() {
        // Neither the arrow of `fn() -> T` nor a `char` constant is a bracket.
        let is_quoted =
            text[..at].ends_with('\'') && text[at + character.len_utf8()..].starts_with('\'');
        match character {
            '<' if !is_quoted => depth += 1,
            '>' if !is_quoted && !text[..at].ends_with('-') => depth = depth.saturating_sub(1),
            _ if depth == 0 && at >= start && text[at..].starts_with(separator) => {
                parts.push(&text[start..at]);
                start = at + separator.len();
            }
            _ => {}
        }
    }
    parts.push(&text[start..]);
    parts
}

#[cfg(test)]
mod tests {
    use super::function_path;

    #[test]
    fn every_spelling_of_a_function_gives_one_path() {
        let paths: &[(&str, &[&str])] = &[
            (
                "app::send",
                &[
                    "app::send",
                    "app::r#send",
                    "app::send<alloc::string::String, fn() -> u8>",
                    "app::send::{{closure}}::{{closure}}",
                    "<app::send as actix_web::service::HttpServiceFactory>::register::send",
                ],
            ),
            (
                "app::Client::send",
                &[
                    "app::Client::send",
                    "app::Client<'_>::send",
                    "app::Client<'_, '_>::send<u8>",
                    "app::sms::<impl app::Client<'_>>::send",
                ],
            ),
            (
                "<app::Client as app::Notify>::send",
                &[
                    "<app::Client as app::Notify>::send",
                    "app::_::<impl app::Notify for app::Client>::send",
                ],
            ),
            (
                "app::Client<HashMap<&str, app::Sms>>::send",
                &[
                    "app::Client<std::collections::hash::map::HashMap<&str, app::Sms>>::send",
                    "app::Client<'_, alloc::collections::HashMap<&'_ str, app::Sms<'_>>>::send",
                ],
            ),
            (
                "<dyn app::Notify>::send",
                &[
                    "<dyn app::Notify + '_>::send",
                    "app::sms::<impl dyn app::Notify>::send",
                ],
            ),
            (
                "app::Split<'<', '>'>::send",
                &["app::Split<'<', '>'>::send<'>'>"],
            ),
            (
                "<app::Resend as app::Job>::run::send",
                &["<app::Resend as app::Job>::run::send"],
            ),
        ];
        for (path, spellings) in paths {
            for spelling in *spellings {
                assert_eq!(
                    function_path(&format!("{spelling}::{{{{closure}}}}")),
                    *path
                );
            }
        }
    }
}
