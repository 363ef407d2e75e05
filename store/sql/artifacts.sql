-- name: add_upload
insert into runtime.uploads (key, tenant, principal, media_type, size_bytes, sha256, content)
values (%s, %s, %s, %s, %s, %s, %b)

-- name: upload
select media_type, size_bytes, sha256, content from runtime.uploads where key = %s and tenant = %s and principal = %s

-- name: delete_upload
delete from runtime.uploads where key = %s
