-- A further row for a token that may send events. It repeats the row that created the token.
ALTER TABLE tokens ADD COLUMN IF NOT EXISTS sealed_key String
    COMMENT 'The key of its feedback tickets, which only the admin token can unseal.';
