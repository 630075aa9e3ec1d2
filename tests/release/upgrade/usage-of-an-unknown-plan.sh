# A page that shows a usage's limit first checks that it is known.
perl -pi -e 's/let lines = usage\.iter\(\)/$&.filter(|one| one.is_limit_known)/' docs/control.md
