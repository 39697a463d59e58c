{{/*
A StorageClass's parameters, as JSON. Takes the class's name and its values.
Kubernetes lets no class change its parameters, so a new default must never be written here.
*/}}
{{- define "moorage.parameters" -}}
{{- $name := first . }}
{{- $class := last . }}
{{- $given := $class.parameters | default dict }}
{{- $parameters := omit $given "fsType" "fstype" }}

{{- range $key, $value := pick $class "rootMode" "sectorSize" "mkfsOptions" }}
  {{- if hasKey $given $key }}
    {{- fail (printf "storageClasses.%s has %s both by itself and in parameters. Remove one." $name $key) }}
  {{- end }}
  {{- $_ := set $parameters $key $value }}
{{- end }}

{{- /*
YAML reads 0770 as 504, and a user may have meant either. A number such as 770 or 2777 is safe to
take as it was typed: no mode that gives its owner rwx turns into one of those.
*/}}
{{- $mode := get $parameters "rootMode" }}
{{- if not (or (kindIs "string" $mode) (regexMatch "^[0-7]?7[0-7]{2}$" (toString $mode))) }}
  {{- fail (printf "storageClasses.%s has the number %v as its rootMode, which is how YAML reads %#o. Put the mode in quotes, or use --set-string." $name $mode (int $mode)) }}
{{- end }}
{{- range $key, $value := $parameters }}{{ $_ := set $parameters $key (toString $value) }}{{ end }}

{{- /* xfs is values.yaml's, and so may not be the user's choice. */}}
{{- $filesystems := list (without (list $class.fsType) "xfs" | first) $class.fstype $given.fsType $given.fstype | compact | uniq }}
{{- if gt (len $filesystems) 1 }}
  {{- fail (printf "storageClasses.%s names both %s as its filesystem. Keep only fsType." $name (join " and " $filesystems)) }}
{{- end }}

{{- $ours := dict "pool" ($class.pool | default "default") "csi.storage.k8s.io/fstype" (first $filesystems | default "xfs") }}
{{- merge $ours $parameters | toJson }}
{{- end }}
