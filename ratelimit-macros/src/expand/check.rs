//! What runs before the body (the check, and the answer to a refusal) and after it.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::{Expr, ExprBlock};

use super::claim::duration;
use super::site::Site;
use super::{Context, body, early_exit};
use crate::model::{AsyncClosure, CLAIMS, Fallback, PermitUse, Wait};
use crate::parse::Statements;

impl Context<'_> {
    /// The prologue. Only permits, slots and headers outlive it, so the claims take no room in the future
    /// while the body runs.
    pub(super) fn check(&self) -> TokenStream {
        let runtime = &self.runtime;
        let claims = Ident::new(CLAIMS, Span::call_site());
        let (declare_output, evaluate) = (self.declare_output(), self.evaluate());
        let has_plan = self.stack.has_plan();
        let refusal = self.refusal(&if has_plan {
            format_ident!("__expansion")
        } else {
            claims.clone()
        });

        let (mut names, mut patterns, mut values) = (Vec::new(), Vec::new(), Vec::new());
        for (at, limit) in self.stack.limits.iter().enumerate() {
            let name = match &limit.permit {
                Some(PermitUse::Bind(name)) => name.clone(),
                None if !limit.takes_slots() => {
                    patterns.push(quote!(_));
                    continue;
                }
                _ => kept(at),
            };
            let granted = format_ident!("__granted_{at}");
            patterns.push(quote!(#granted));
            values.push(match &limit.permit {
                _ if limit.takes_slots() => quote!(#runtime::__private::slot(#granted)),
                Some(PermitUse::Bind(_)) => quote!(__debts.watch(#granted)),
                _ => quote!(#granted),
            });
            names.push(name);
        }
        let headers = self.stack.http.map(|http| {
            names.push(format_ident!("__headers"));
            values.push(quote!(__headers));
            let headers = self.admitted(http, &quote!(__permits));
            quote!(let __headers = #headers;)
        });

        let private = quote!(#runtime::__private);
        let debts = self.may_owe().then(|| {
            names.push(format_ident!("__debts"));
            values.push(match self.is_async {
                true => quote!(__debts),
                false => quote!(__debts.awaited_on_drop()),
            });
            quote!(let __debts = #private::Debts::none();)
        });
        let keeps_permits = !names.is_empty();
        let verdict = self.verdict(&claims, keeps_permits);
        let (mut expansion, mut granted) = (None, quote!(__permits));
        if has_plan {
            expansion = Some(quote! {
                let mut __expansion = <#private::Expansion as ::core::default::Default>::default();
            });
            granted = quote!((__permits, __slots));
            names.push(format_ident!("__slots"));
            values.push(quote!(__slots));
        }
        let check = quote! {
            let #claims = #evaluate;
            #expansion
            let #granted = match #verdict {
                ::core::result::Result::Ok(__permits) => __permits,
                ::core::result::Result::Err(__error) => return #refusal,
            };
        };
        if names.is_empty() {
            return quote!(#declare_output { #check });
        }
        let patterns = patterns.iter().filter(|_| keeps_permits);
        quote! {
            #declare_output
            let (#(#names,)*) = {
                #check
                #headers
                #debts
                let [#(#patterns),*] = __permits;
                (#(#values,)*)
            };
        }
    }

    /// The call that admits the claims or refuses them.
    fn verdict(&self, claims: &Ident, keeps_permits: bool) -> TokenStream {
        let runtime = &self.runtime;
        let private = quote!(#runtime::__private);
        let (keep, planned) = match keeps_permits {
            true => (quote!(#runtime::Permit), quote!(acquire_planned)),
            false => (quote!(()), quote!(admit_planned)),
        };
        let on_plans = quote!(#private::#planned(&#claims, &mut __expansion));
        let count = self.stack.limits.len();
        let arguments = quote!(::<#keep, #count>(&#claims));
        match (self.stack.has_plan(), self.is_async) {
            (true, true) => quote!(#on_plans.await),
            (true, false) => quote!(#private::block_on(#on_plans)),
            // A `match` would keep the shortcut's result in the function's future.
            (false, true) => quote!('__admit: {
                if let ::core::option::Option::Some(__verdict) = #private::shortcut #arguments {
                    break '__admit __verdict;
                }
                #private::admit #arguments.await
            }),
            (false, false) => quote!(#private::admit_blocking #arguments),
        }
    }

    /// The epilogue, which follows a body whose value is in `__result`: what that settles, and the
    /// function's value.
    pub(super) fn finish(&self) -> (TokenStream, TokenStream) {
        let runtime = &self.runtime;
        let (mut settlements, mut slots) = (Vec::new(), Vec::new());
        for (at, limit) in self.stack.limits.iter().enumerate() {
            let permit = kept(at);
            let when = |predicate: &Expr, action: TokenStream| {
                let holds = runtime.call(
                    Site::of(predicate),
                    &quote!(holds),
                    &quote!(&__result, #predicate),
                );
                quote!(if #runtime::__private::is_charged(&#permit) && #holds { #action; })
            };
            match &limit.permit {
                Some(PermitUse::ByResult {
                    refund_if,
                    reset_if,
                }) => {
                    let reset = |one| when(one, quote!(#runtime::__private::reset(&#permit)));
                    settlements.extend(reset_if.as_deref().map(reset));
                    settlements.extend(
                        refund_if
                            .as_deref()
                            .map(|one| when(one, quote!(#permit.refund()))),
                    );
                }
                None if limit.takes_slots() => slots.push(quote!([#permit])),
                _ => {}
            }
        }
        slots.extend(self.stack.has_plan().then(|| quote!(__slots)));
        let result = match self.stack.http {
            Some(_) => {
                quote!(#runtime::__private::Limited::new(__result, __headers) #(.holding(#slots))*)
            }
            None => quote!(__result),
        };
        (quote!(#(#settlements)*), result)
    }

    /// Follows the statements that define `__result` with a wait for the debts that they settled.
    pub(super) fn await_debts(&self, statements: TokenStream) -> TokenStream {
        if !(self.is_async && self.may_owe()) {
            return statements;
        }
        let runtime = &self.runtime;
        quote! {
            let __result = '__debts: {
                let __held = {
                    #statements
                    {
                        use #runtime::__private::{Hold as _, HoldNothing as _};
                        let __type = #runtime::__private::ResultType::of(&__result);
                        match (&&&&__type).hold(__result, &__debts) {
                            ::core::ops::ControlFlow::Continue(__held) => __held,
                            ::core::ops::ControlFlow::Break(__result) => break '__debts __result,
                        }
                    }
                };
                __debts.arrived().await;
                __held.release()
            };
        }
    }

    /// Defines `__output`, which stands for the type that the user's code returns. A `return` that
    /// never runs ties the two, which also works for `impl Trait` and inside a returned future.
    fn declare_output(&self) -> Option<TokenStream> {
        let runtime = &self.runtime;
        let some = quote!(::core::option::Option::Some);
        let tie = match self.stack.http {
            None => quote!(if let #some(__never) = __output.never() { return __never; }),
            Some(_) => quote! {
                if let #some((__never, __headers)) = __output.never().zip(::core::option::Option::None) {
                    return #runtime::__private::Limited::new(__never, __headers);
                }
            },
        };
        (self.needs_result() || self.stack.fallback.is_some())
            .then(|| quote!(let __output = #runtime::__private::Output::unknown(); #tie))
    }

    /// The array of claims, in the order of the attributes.
    fn evaluate(&self) -> TokenStream {
        let claims = self.stack.limits.iter().map(|limit| self.claim(limit));
        let wait = self.stack.wait.as_ref().map(|wait| match wait {
            Wait::Literal(span) => duration(*span),
            Wait::Computed(span) => quote!(#span),
        });
        let priority = (self.stack.priority.as_ref()).map_or(quote!(0), |priority| {
            self.convert(&quote!(priority), priority)
        });
        let claims = match wait {
            None => quote!([#(#claims),*]),
            Some(wait) => quote!({
                let __wait: ::core::time::Duration = #wait;
                let __priority = #priority;
                [#((#claims).wait(__wait).priority(__priority)),*]
            }),
        };
        match self.stack.http {
            Some(http) => early_exit::wrap(claims, self.runtime, &self.admitted(http, &quote!([]))),
            None => claims,
        }
    }

    /// Without a web feature this call does not compile, and says so at `http`.
    fn admitted(&self, http: Span, permits: &TokenStream) -> TokenStream {
        let site = Site::at(http);
        let permits = quote_spanned!(site.first=> (#permits));
        self.runtime.call(
            site,
            &quote!(Headers::admitted),
            &quote_spanned!(site.first=> &#permits),
        )
    }

    /// The function's value when the check has failed with `__error`.
    fn refusal(&self, claims: &Ident) -> TokenStream {
        let runtime = &self.runtime;
        match (
            self.stack
                .fallback
                .as_ref()
                .map(|fallback| self.fallback(fallback)),
            self.stack.http,
        ) {
            (None, None) => runtime.call(self.output, &quote!(refuse), &quote!(__error)),
            (None, Some(_)) => quote!(#runtime::__private::Limited::refused(__error, &#claims)),
            (Some(value), None) => value,
            (Some(value), Some(_)) => quote!({
                let __headers = #runtime::__private::Headers::refused(&__error, &#claims);
                #runtime::__private::Limited::new(#value, __headers)
            }),
        }
    }

    fn fallback(&self, fallback: &Fallback) -> TokenStream {
        let runtime = &self.runtime;
        match fallback {
            Fallback::Immediate(callee) => {
                let arguments = quote!(__output, __error, #callee);
                runtime.call(Site::of(callee), &quote!(fall_back), &arguments)
            }
            Fallback::MaybeAsync(callee) => {
                let span = Site::of(callee).last;
                quote_spanned!(span=> {
                    let __fallback = #callee;
                    let __kind = #runtime::__private::kind_of(&__fallback);
                    __kind.call(__fallback, __error).await
                })
            }
            // Inlined: a call through `AsyncFnOnce` can lose the proof that the future is `Send`.
            Fallback::AsyncClosure(closure) => {
                let AsyncClosure {
                    error,
                    output,
                    body,
                } = &**closure;
                let body = match body {
                    Expr::Block(ExprBlock {
                        block, label: None, ..
                    }) => {
                        let statements = &block.stmts;
                        body::block(Statements {
                            tokens: quote!(#(#statements)*),
                            braces: block.brace_token.span.join(),
                        })
                    }
                    other => quote!(#other),
                };
                let value = match output {
                    Some(output) => quote!(::core::convert::identity::<#output>(#body)),
                    None => body,
                };
                self.enclose(&quote!(let #error = __error;), &value)
            }
        }
    }
}

/// A permit or a slot that the expansion keeps for itself.
fn kept(at: usize) -> Ident {
    format_ident!("__permit_{at}")
}
