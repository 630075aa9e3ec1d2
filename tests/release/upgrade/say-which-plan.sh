# A number for a limit with several quotas says which it is for.
perl -pi -e 's/ratelimit set model --limit 200 /$&--all /' docs/recipes.md
