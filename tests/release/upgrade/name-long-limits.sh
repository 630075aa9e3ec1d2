# A limit with a `quota` expression or a window of over a day gets a name.
perl -pi -e 's/rate_limit\(quota = org\.quota,/rate_limit(name = "app::import", quota = org.quota,/' docs/attribute.md
