<?php
// Makes stripe-php, which trusts only its own bundle, trust retrytrap's CA. It honours the proxy already.
//
// The bundle can be set only once the Stripe class exists, and loading that class early is fatal to
// an agent that requires init.php. So it is set when Composer is asked for the class, and not before.

namespace Retrytrap;

function vendor_folder(): ?string
{
    foreach ([dirname(realpath($_SERVER['SCRIPT_FILENAME'] ?? '') ?: '.'), getcwd()] as $folder) {
        for (; $folder && $folder !== dirname($folder); $folder = dirname($folder)) {
            if (is_dir("$folder/vendor/stripe/stripe-php") && is_file("$folder/vendor/autoload.php")) {
                return "$folder/vendor";
            }
        }
    }
    return null;
}

function trust_our_ca(string $vendor): void
{
    // Composer puts its loader first, so it must start before ours. Its autoload.php is left for
    // the agent to require: Symfony, for one, stops if that file has been loaded already.
    if (!preg_match('/ComposerAutoloaderInit\w+/', file_get_contents("$vendor/autoload.php"), $found)) {
        return;
    }
    require_once "$vendor/composer/autoload_real.php";
    $composer = $found[0]::getLoader();
    spl_autoload_register(function (string $class) use ($composer) {
        if ($class === 'Stripe\Stripe' && $composer->loadClass($class)) {
            \Stripe\Stripe::setCABundlePath(getenv('RETRYTRAP_CA_BUNDLE'));
        }
    }, true, true);
}

// The auto_prepend_file that this one has replaced, or "".
function hidden_prepend_file(): string
{
    $hidden = '';
    foreach (array_merge([php_ini_loaded_file()], explode(",\n", php_ini_scanned_files() ?: '')) as $ini) {
        $ini = trim((string) $ini);
        if ($ini !== '' && basename($ini) !== 'retrytrap.ini') {
            $hidden = (@parse_ini_file($ini) ?: [])['auto_prepend_file'] ?? $hidden;
        }
    }
    return $hidden;
}

if (hidden_prepend_file()) {
    require hidden_prepend_file();
}
// Composer and other tools that come as an archive have their own versions of the agent's packages.
if (vendor_folder() && !preg_match('/(composer|\.phar)$/', $_SERVER['SCRIPT_FILENAME'] ?? '')) {
    trust_our_ca(vendor_folder());
}
