# The stable version of the VolumeGroupSnapshot API, which real clusters get from their distribution.
# These accept and refuse what the upstream definitions do.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumegroupsnapshotclasses.groupsnapshot.storage.k8s.io
  annotations:
    api-approved.kubernetes.io: unapproved, a stand-in for the Moorage sandbox
spec:
  group: groupsnapshot.storage.k8s.io
  scope: Cluster
  names:
    kind: VolumeGroupSnapshotClass
    listKind: VolumeGroupSnapshotClassList
    singular: volumegroupsnapshotclass
    plural: volumegroupsnapshotclasses
    shortNames: [vgsclass, vgsclasses]
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Driver, type: string, jsonPath: .driver}
        - {name: DeletionPolicy, type: string, jsonPath: .deletionPolicy}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          required: [deletionPolicy, driver]
          properties:
            driver:
              type: string
              x-kubernetes-validations: &fixed [{rule: self == oldSelf, message: it can't change}]
            deletionPolicy: {type: string, enum: [Delete, Retain], x-kubernetes-validations: *fixed}
            parameters:
              type: object
              additionalProperties: {type: string}
              x-kubernetes-validations: *fixed
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumegroupsnapshots.groupsnapshot.storage.k8s.io
  annotations:
    api-approved.kubernetes.io: unapproved, a stand-in for the Moorage sandbox
spec:
  group: groupsnapshot.storage.k8s.io
  scope: Namespaced
  names:
    kind: VolumeGroupSnapshot
    listKind: VolumeGroupSnapshotList
    singular: volumegroupsnapshot
    plural: volumegroupsnapshots
    shortNames: [vgs]
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: ReadyToUse, type: boolean, jsonPath: .status.readyToUse}
        - {name: VolumeGroupSnapshotContent, type: string, jsonPath: .status.boundVolumeGroupSnapshotContentName}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [source]
              properties:
                volumeGroupSnapshotClassName:
                  type: string
                  x-kubernetes-validations:
                    - {rule: size(self) > 0, message: name a class or leave the field out}
                source:
                  type: object
                  properties:
                    volumeGroupSnapshotContentName:
                      type: string
                      x-kubernetes-validations: &fixed [{rule: self == oldSelf, message: it can't change}]
                    selector:
                      type: object
                      x-kubernetes-map-type: atomic
                      x-kubernetes-validations: *fixed
                      properties:
                        matchLabels: {type: object, additionalProperties: {type: string}}
                        matchExpressions:
                          type: array
                          x-kubernetes-list-type: atomic
                          items:
                            type: object
                            required: [key, operator]
                            properties:
                              key: {type: string}
                              operator: {type: string}
                              values: {type: array, items: {type: string}, x-kubernetes-list-type: atomic}
                  x-kubernetes-validations:
                    - rule: has(self.selector) != has(self.volumeGroupSnapshotContentName)
                      message: give either a selector or a content
                    - rule: has(self.selector) == has(oldSelf.selector)
                      message: the source can't change
            status:
              type: object
              properties:
                boundVolumeGroupSnapshotContentName: {type: string, x-kubernetes-validations: *fixed}
                creationTime: {type: string, format: date-time}
                readyToUse: {type: boolean}
                error:
                  type: object
                  properties:
                    message: {type: string}
                    time: {type: string, format: date-time}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumegroupsnapshotcontents.groupsnapshot.storage.k8s.io
  annotations:
    api-approved.kubernetes.io: unapproved, a stand-in for the Moorage sandbox
spec:
  group: groupsnapshot.storage.k8s.io
  scope: Cluster
  names:
    kind: VolumeGroupSnapshotContent
    listKind: VolumeGroupSnapshotContentList
    singular: volumegroupsnapshotcontent
    plural: volumegroupsnapshotcontents
    shortNames: [vgsc, vgscs]
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: ReadyToUse, type: boolean, jsonPath: .status.readyToUse}
        - {name: DeletionPolicy, type: string, jsonPath: .spec.deletionPolicy}
        - {name: VolumeGroupSnapshot, type: string, jsonPath: .spec.volumeGroupSnapshotRef.name}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [deletionPolicy, driver, source, volumeGroupSnapshotRef]
              properties:
                deletionPolicy: {type: string, enum: [Delete, Retain]}
                driver: &fixedText
                  type: string
                  x-kubernetes-validations: &fixed [{rule: self == oldSelf, message: it can't change}]
                volumeGroupSnapshotClassName: *fixedText
                source:
                  type: object
                  properties:
                    volumeHandles: {type: array, items: {type: string}, x-kubernetes-validations: *fixed}
                    groupSnapshotHandles:
                      type: object
                      required: [volumeGroupSnapshotHandle, volumeSnapshotHandles]
                      x-kubernetes-validations: *fixed
                      properties:
                        volumeGroupSnapshotHandle: {type: string}
                        volumeSnapshotHandles: {type: array, items: {type: string}}
                  x-kubernetes-validations:
                    - rule: has(self.volumeHandles) != has(self.groupSnapshotHandles)
                      message: give either volumes or snapshots
                    - rule: has(self.volumeHandles) == has(oldSelf.volumeHandles)
                      message: the source can't change
                volumeGroupSnapshotRef:
                  type: object
                  x-kubernetes-map-type: atomic
                  properties:
                    apiVersion: {type: string}
                    fieldPath: {type: string}
                    kind: {type: string}
                    name: {type: string}
                    namespace: {type: string}
                    resourceVersion: {type: string}
                    uid: {type: string}
                  x-kubernetes-validations:
                    - rule: has(self.name) && has(self.__namespace__)
                      message: give the group snapshot's name and namespace
                    - rule: >-
                        [self.name, self.__namespace__] == [oldSelf.name, oldSelf.__namespace__] &&
                        (!has(oldSelf.uid) || has(self.uid) && self.uid == oldSelf.uid)
                      message: it can't be bound to another group snapshot
            status:
              type: object
              properties:
                volumeGroupSnapshotHandle: *fixedText
                creationTime: {type: string, format: date-time}
                readyToUse: {type: boolean}
                volumeSnapshotInfoList:
                  type: array
                  items:
                    type: object
                    properties:
                      volumeHandle: {type: string}
                      snapshotHandle: {type: string}
                      creationTime: {type: integer, format: int64}
                      readyToUse: {type: boolean}
                      restoreSize: {type: integer, format: int64}
                error:
                  type: object
                  properties:
                    message: {type: string}
                    time: {type: string, format: date-time}
