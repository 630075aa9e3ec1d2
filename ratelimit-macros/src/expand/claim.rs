//! The expression that turns one limit into a `Claim`.

use std::fmt::Debug;
use std::time::Duration;

use proc_macro2::{Literal, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::Expr;

use super::Context;
use super::site::{Runtime, Site, borrow};
use crate::model::{Integer, Key, Limit, Name, Plan, Quota, Rate, Source, Stem, Template};

impl Context<'_> {
    /// Each of the user's expressions has a statement of its own, so a temporary such as a lock
    /// guard is gone before the next one runs or awaits.
    pub(super) fn claim(&self, limit: &Limit) -> TokenStream {
        let runtime = &self.runtime;
        let quota = match &limit.source {
            Source::Own { quota, .. } => Some(self.quota(quota)),
            Source::Shared { quota, .. } => quota.as_ref().map(|quota| self.quota(quota)),
            Source::Planned(_) => None,
        };
        let (limiter, key) = (self.limiter(limit), key(&limit.key, self.runtime));
        let cost = limit.cost.as_ref().map(|cost| match cost {
            Integer::Literal(cost) => quote!(let __claim = __claim.cost(#cost);),
            Integer::Computed(cost) => {
                let cost = self.convert(&quote!(signed), cost);
                quote!(let __claim = #runtime::__private::cost(__claim, #cost);)
            }
        });
        let claim = quote!(#runtime::__private::claim(#limiter, #key));
        let claim = if cost.is_none() && self.stack.limits.len() == 1 {
            // Nothing runs after it, and a binding would cost a copy of the claim.
            quote!({ #quota #claim })
        } else {
            quote!({ #quota let __claim = #claim; #cost __claim })
        };
        let as_part = |claim| match self.stack.has_plan() {
            true => quote!(<#runtime::PlanClaim as ::core::convert::From<_>>::from(#claim)),
            false => claim,
        };
        let claim = match &limit.plan {
            Some(plan) => {
                let plan = self.plan(plan);
                quote!({ #plan #runtime::Claim::on_plan(#claim, __plan) })
            }
            None => as_part(claim),
        };

        let Some(condition) = &limit.skip_if else {
            return claim;
        };
        let name = match &limit.source {
            Source::Own { name, .. } | Source::Planned(name) => self.name(name),
            Source::Shared { .. } => quote!("skipped"),
        };
        let skipped = as_part(quote!(#runtime::__private::skipped(#name)));
        quote!({
            let __skip: ::core::primitive::bool = #condition;
            if __skip { #skipped } else { #claim }
        })
    }

    /// Statements that define `__plan`.
    fn plan(&self, plan: &Plan) -> TokenStream {
        let (name, zone) = (
            self.convert(&quote!(plan), &plan.name),
            plan.zone.iter().map(borrow),
        );
        let anchor = (plan.anchor.iter()).map(|anchor| self.convert(&quote!(anchor), anchor));
        quote! {
            let __plan = #name;
            #(let __plan = __plan.zone(#zone);)*
            #(let __plan = __plan.anchor(#anchor);)*
        }
    }

    /// Statements that define `__quota`.
    fn quota(&self, quota: &Quota) -> TokenStream {
        let runtime = &self.runtime;
        let rate = match &quota.rate {
            Rate::Spelt { limit, per } => {
                let (limit, per) = (self.integer(&quote!(permits), limit), duration(*per));
                quote!(#runtime::Quota::new(#limit, #per))
            }
            Rate::Calendar { limit, period } => {
                let limit = self.integer(&quote!(permits), limit);
                let constructor = format_ident!("per_{}", period.name());
                quote!(#runtime::Quota::#constructor(#limit))
            }
            Rate::Slots(slots) => {
                let slots = self.integer(&quote!(permits), slots);
                quote!(#runtime::__private::slots(#slots))
            }
            Rate::Computed(quota) => self.convert(&quote!(quota), quota),
        };
        let algorithm = quota.algorithm.map(variant).into_iter();
        let burst = quota
            .burst
            .iter()
            .map(|burst| self.integer(&quote!(permits), burst));
        let slices = quota
            .slices
            .iter()
            .map(|slices| self.integer(&quote!(slices), slices));
        let zone = quota.zone.iter().map(borrow);
        let anchor = (quota.anchor.iter()).map(|anchor| self.convert(&quote!(anchor), anchor));
        quote! {
            let __quota = #rate #(.algorithm(#runtime::Algorithm::#algorithm))*;
            #(let __quota = __quota.burst(#burst);)*
            #(let __quota = __quota.slices(#slices);)*
            #(let __quota = __quota.zone(#zone);)*
            #(let __quota = __quota.anchor(#anchor);)*
        }
    }

    /// A reference to the `Limiter`.
    fn limiter(&self, limit: &Limit) -> TokenStream {
        let runtime = &self.runtime;
        let (lease, shadow) = (limit.lease.into_iter(), limit.shadow.into_iter());
        let on_outage = limit.on_outage.map(variant).into_iter();
        let lockout = limit.lockout.iter().map(|steps| {
            let steps = steps.iter().copied().map(duration);
            quote!(const { &[#(#steps),*] })
        });
        let alert_at = (limit.alert_at.iter()).map(|levels| quote!(&[#(#levels),*]));
        let settings = quote! {
            #(.lockout(#lockout))* #(.alert_at(#alert_at))*
            #(.lease(#lease))* #(.shadow(#shadow))* #(.on_outage(#runtime::OnOutage::#on_outage))*
        };
        match &limit.source {
            Source::Own { name, .. } => {
                let name = self.name(name);
                // It owns nothing, and a call to drop it would keep it from folding into constants.
                let limiter = quote!(#runtime::Limiter::new(#name, __quota) #settings);
                quote!(&*::core::mem::ManuallyDrop::new(#limiter))
            }
            Source::Planned(name) => {
                let name = self.name(name);
                quote!(&*::core::mem::ManuallyDrop::new(#runtime::Limiter::planned(#name) #settings))
            }
            Source::Shared { limiter, quota } => {
                let limiter = borrow(limiter);
                if quota.is_some() {
                    quote!(&#runtime::Limiter::with_quota(#limiter, __quota) #settings)
                } else if settings.is_empty() {
                    limiter
                } else {
                    quote!(&<#runtime::Limiter as ::core::clone::Clone>::clone(#limiter) #settings)
                }
            }
        }
    }

    fn name(&self, name: &Name) -> TokenStream {
        let runtime = &self.runtime;
        let suffix = match name.ordinal {
            1 => String::new(),
            ordinal => format!("#{ordinal}"),
        };
        match &name.stem {
            Stem::Literal(text) => text.to_token_stream(),
            Stem::Constant(constant) => quote!(const { #constant }),
            Stem::KeyText(text) => format!("{text}{suffix}").to_token_stream(),
            Stem::Function => quote!({
                static NAME: #runtime::__private::DefaultName =
                    #runtime::__private::DefaultName::new(#suffix);
                NAME.of_function_around(|| ())
            }),
        }
    }

    fn integer(&self, conversion: &TokenStream, integer: &Integer) -> TokenStream {
        match integer {
            Integer::Literal(number) => Literal::u64_unsuffixed(*number).into_token_stream(),
            Integer::Computed(number) => self.convert(conversion, number),
        }
    }

    pub(super) fn convert(&self, conversion: &TokenStream, value: &Expr) -> TokenStream {
        self.runtime
            .call(Site::of(value), conversion, &borrow(value))
    }
}

/// A reference to the key. Its parts are borrowed one by one, so the body still owns them.
fn key(key: &Key, runtime: Runtime<'_>) -> TokenStream {
    match key {
        Key::Everyone => quote!(&()),
        Key::Value(value) => borrow(value),
        Key::Hashed(wrapper, secret) => {
            let secret = self::key(secret, runtime);
            let secret = quote_spanned!(Site::of(&secret).last=> (#secret));
            borrow(&quote!(#wrapper #secret))
        }
        Key::Template(Template {
            fixed_text, values, ..
        }) if values.is_empty() => quote!(#fixed_text),
        Key::Template(Template { format, values, .. }) => {
            let text = quote!(::core::format_args!(#format, #(#values),*));
            quote!(&#runtime::__private::formatted(|__out| __out.write_fmt(#text)))
        }
        Key::Tuple(parts, span) => {
            let parts = parts.iter().map(|part| self::key(part, runtime));
            quote_spanned!(Site::at(*span).first=> &(#(#parts,)*))
        }
    }
}

pub(super) fn duration(span: Duration) -> TokenStream {
    let (seconds, nanos) = (span.as_secs(), span.subsec_nanos());
    quote!(::core::time::Duration::new(#seconds, #nanos))
}

fn variant(value: impl Debug) -> syn::Ident {
    format_ident!("{}", format!("{value:?}"))
}
