# `Config::spawn_on` is gone: delete the call. The manual describes it, and no example makes it.
perl -pi -e '$_ = "" if /^\| `spawn_on` /' docs/configuration.md
perl -pi -e 's/ With `Config::spawn_on`, .*//' docs/operations.md
